apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: chatmodels.chatplate.dev
spec:
  group: chatplate.dev
  scope: Namespaced
  # With a plural and singular of its own, `kubectl get models` still means KubeAI's.
  names: {kind: Model, plural: chatmodels, singular: chatmodel}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Engine, type: string, jsonPath: .spec.engine}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Template, type: string, jsonPath: .status.template.origin}
        - {name: SHA256, type: string, jsonPath: .status.template.sha256, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              description: Any field that is not listed here goes to KubeAI's Model, and is checked there.
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: '!(has(self.chatTemplate) && has(self.chatTemplateURL))'
                  message: chatTemplate and chatTemplateURL exclude each other
              properties:
                chatTemplate:
                  type: string
                  description: A template in any dialect, or a built-in's name.
                chatTemplateURL:
                  type: string
                  pattern: ^(cm|s3|hf)://
                  description: cm://NAME[/KEY] in this namespace, s3://BUCKET/KEY or hf://OWNER/MODEL.
                fixTemplate:
                  type: boolean
                  description: Repair the template, as `chatplate fix` does. With none declared, the model's own.
                contextLength:
                  type: integer
                  minimum: 1
                stop:
                  type: array
                  items: {type: string}
                  description: Stop strings, besides the template's own.
                specialTokens:
                  type: object
                  additionalProperties: {type: string}
                  description: Such as bos_token and eos_token, for when the model's own cannot be read.
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                template:
                  type: object
                  description: The template that KubeAI's Model has, which is the last one that worked.
                  properties:
                    origin: {type: string}
                    sha256: {type: string}
                    notes:
                      type: array
                      items: {type: string}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
