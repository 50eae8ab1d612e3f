{{- with .Values.monitoring }}
{{- if .serviceMonitor }}
---
# Metrics need a separate Service, because the agents' Service selects only the leader and is exposed publicly.
apiVersion: v1
kind: Service
metadata:
  name: flotilla-hub-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "flotilla.labels" $ | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "flotilla.selector" $ | nindent 4 }}
  ports: [{name: admin, port: 7480, targetPort: admin}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "flotilla.monitoringMetadata" $ | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "flotilla.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints: [{port: admin}]
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "flotilla.monitoringMetadata" $ | nindent 2 }}
{{- $rules := $.Files.Get "files/alerts.yaml" }}
{{- with .manualUrl }}
{{- /* Alertmanager's templates and Grafana look for runbook_url. */}}
{{- $url := printf "%s/${2}" (trimSuffix "/" .) }}
{{- $rules = regexReplaceAll "( +)runbook: docs/(.+)" $rules (printf "${1}runbook: %s\n${1}runbook_url: %s" $url $url) }}
{{- end }}
spec: {{- $rules | nindent 2 }}
{{- end }}
{{- if .grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: flotilla-hub-grafana
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "flotilla.labels" $ | nindent 4 }}
    grafana_dashboard: "1"
data:
  flotilla.json: {{ $.Files.Get "files/grafana.json" | quote }}
{{- end }}
{{- end }}
