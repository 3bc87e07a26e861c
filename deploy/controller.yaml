apiVersion: v1
kind: ServiceAccount
metadata:
  name: chatplate-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: chatplate-controller
rules:
  - apiGroups: [chatplate.dev]
    resources: [chatmodels]
    verbs: [list, watch]
  - apiGroups: [chatplate.dev]
    resources: [chatmodels/status]
    verbs: [patch]
  - apiGroups: [kubeai.org]
    resources: [models]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: chatplate-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: chatplate-controller}
subjects:
  - {kind: ServiceAccount, name: chatplate-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chatplate-controller
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: chatplate-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: chatplate-controller}
    spec:
      serviceAccountName: chatplate-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: chatplate
          args: [controller]
          # CHATPLATE_ALLOW (prefixes, with spaces between), AWS_* and HF_TOKEN go in this Secret.
          envFrom:
            - secretRef: {name: chatplate-controller, optional: true}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
