# `flotilla logs` and `exec` reach the leader through the API server's proxy to this Service.
apiVersion: v1
kind: Service
metadata:
  name: flotilla-hub-tunnel
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "flotilla.selector" . | nindent 4 }}
    flotilla.dev/leader: "true"
  ports: [{name: tunnel, port: 7445, targetPort: tunnel}]
---
# Any user may find the hub and connect to it. It answers only one who has been allowed to create a request.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flotilla-tunnel-user
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [flotilla-hub], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["flotilla-hub-tunnel:tunnel"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flotilla-tunnel-user
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flotilla-tunnel-user}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flotilla-access-requests
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [flotilla.dev], apiVersions: ["*"], operations: [CREATE], resources: [logrequests, execrequests]}
  validations:
    # The Event on the WebApp names this user.
    - expression: request.kind.kind != 'ExecRequest' || dyn(object.spec).user == request.userInfo.username
      message: spec.user must be your own name, which `kubectl auth whoami` shows
      reason: Forbidden
    - expression: "!has(object.metadata.finalizers)"
      message: a request may have no finalizer, because the hub must be able to delete it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flotilla-access-requests
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  policyName: flotilla-access-requests
  validationActions: [Deny]
