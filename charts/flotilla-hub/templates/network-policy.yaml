{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{ include "flotilla.networkPolicy" (list $ (dict "agents" .agentsFrom "webhook" .apiServerFrom "tunnel" .apiServerFrom "admin" .metricsFrom)) }}
{{- end }}
{{- end }}
