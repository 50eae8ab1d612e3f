{{ include "flotilla.account" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Chart.Name }}-{{ .Release.Namespace }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps, services, serviceaccounts], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [get, list, watch, create, patch, delete]}
  # For the addresses of the Gateways that HTTPRoutes name.
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [list, watch]}
  {{- if .Values.acceptSecrets }}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
  {{- end }}
  {{- $kinds := include "flotilla.allowedKinds" . | fromJson }}
  {{- range $name, $plural := $kinds }}
  - {apiGroups: [{{ rest (splitList "." $name) | join "." | quote }}], resources: [{{ quote $plural }}], verbs: [get, list, watch, create, patch, delete]}
  {{- end }}
  # To find the ConfigMap and Secret copies that no pod needs any more.
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  # To run hooks. The list also finds the config that a CronJob's Jobs still need.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, patch, delete]}
  # To say why an app is unhealthy, and what was repaired.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  {{- $access := include "flotilla.allowedAccess" . | splitList "," }}
  {{- if has "logs" $access }}
  # For `flotilla logs`. The watch finds new pods to follow.
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
  {{- /* A WebSocket is opened with GET, and newer API servers ask for `create` as well. */}}
  {{- if has "exec" $access }}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  {{- end }}
  {{- if has "port-forward" $access }}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  {{- end }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  # For the MemberCluster's status.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {nonResourceURLs: [/readyz, /version], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
rules:
  # For the agent's key and its records.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
