{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{ include "flotilla.networkPolicy" (list $ (dict "admin" .metricsFrom)) }}
{{- end }}
{{- end }}
