{{- with .Values.token.value }}
apiVersion: v1
kind: Secret
metadata:
  name: flotilla-agent-token
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
data:
  token: {{ b64enc . }}
{{- end }}
