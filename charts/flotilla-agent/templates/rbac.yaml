{{ include "flotilla.account" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Chart.Name }}-{{ .Release.Namespace }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps, services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  # For the MemberCluster's status.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {nonResourceURLs: [/readyz, /version], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
rules:
  # Its key and its records.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
