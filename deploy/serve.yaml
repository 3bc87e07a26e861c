apiVersion: v1
kind: ConfigMap
metadata:
  name: chatplate-serve
data:
  # Only models that KubeAI runs on vLLM. For Ollama its proxy has no raw route, so a prompt would be
  # templated twice, and `serve` refuses: give those a Model, and send their chats straight to KubeAI.
  models.yaml: |
    apiVersion: chatplate.dev/v1
    kind: Model
    metadata:
      name: opt-125m
    spec:
      url: hf://facebook/opt-125m
      engine: VLLM
      chatTemplate: chatml
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chatplate-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: chatplate-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: chatplate-serve}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: chatplate
          args: [serve, /etc/chatplate/models.yaml, --host=0.0.0.0, --backend=http://kubeai/openai, --engine=vllm]
          env:
            - name: CHATPLATE_API_KEY
              valueFrom:
                secretKeyRef: {name: chatplate-serve, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /etc/chatplate}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: models, configMap: {name: chatplate-serve}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: chatplate-serve
spec:
  selector: {app.kubernetes.io/name: chatplate-serve}
  ports:
    - {name: http, port: 80, targetPort: http}
