{{- /* Both charts carry this file. `cargo dev generate` copies it from the hub to the agent. */ -}}

{{- define "flotilla.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
{{- end }}

{{- define "flotilla.labels" -}}
{{ include "flotilla.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "flotilla.podLabels" -}}
{{- $own := include "flotilla.labels" . | fromYaml }}
{{- range $key := keys (.Values.podLabels | default dict) }}
  {{- if or (hasKey $own $key) (eq $key "flotilla.dev/leader") }}
    {{- fail (printf "podLabels: %s is one of Flotilla's own labels; leave it out" $key) }}
  {{- end }}
{{- end }}
{{- merge $own (.Values.podLabels | default dict) | toYaml }}
{{- end }}

{{- /* Takes a list of the chart's context and a map from each port's name to the peers that may connect to it. */}}
{{- define "flotilla.networkPolicy" -}}
{{- $chart := first . }}
{{- $egress := $chart.Values.networkPolicy.egress -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "flotilla.metadata" $chart | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "flotilla.selector" $chart | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := last . }}
    - ports: [{port: {{ $port }}}]
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress: {{ $egress | default (list dict) | toJson }}
{{- end }}

{{- define "flotilla.metadata" -}}
name: {{ .Chart.Name }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "flotilla.labels" . | nindent 2 }}
{{- end }}

{{- define "flotilla.monitoringMetadata" -}}
name: {{ .Chart.Name }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (dict) .Values.monitoring.labels (include "flotilla.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- /* Binds the Role and the ClusterRole. The latter is named for the namespace, so that releases do not collide. */}}
{{- define "flotilla.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Chart.Name }}}
subjects: [{kind: ServiceAccount, name: {{ .Chart.Name }}, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Chart.Name }}-{{ .Release.Namespace }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Chart.Name }}-{{ .Release.Namespace }}}
subjects: [{kind: ServiceAccount, name: {{ .Chart.Name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}

{{- define "flotilla.pod" -}}
serviceAccountName: {{ .Chart.Name }}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "flotilla.container" -}}
name: {{ .Chart.Name }}
{{- with .Values.image }}
image: "{{ .registry }}/{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 3, timeoutSeconds: 3}
{{- end }}
