apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The controller must be in KubeAI's namespace, since KubeAI watches only its own.
namespace: default
resources:
  - crd.yaml
  - controller.yaml
  - serve.yaml
images:
  - name: chatplate
    newTag: 0.2.0
