{{- /*
What the values under `prometheus` add to the agent's container, as YAML with the lists args, env, volumeMounts and volumes.
`helm upgrade --reuse-values` from a chart without these values leaves them unset.
*/}}
{{- define "flotilla.prometheus" -}}
{{- $values := .Values.prometheus | default dict }}
{{- $token := $values.token | default dict }}
{{- $ca := $values.ca | default dict }}
{{- $hasCA := or $ca.existingSecret $ca.existingConfigMap }}
{{- $isHTTPS := hasPrefix "https://" ($values.url | default "") }}
{{- if and (not $values.url) (or $token.existingSecret $token.serviceAccount $hasCA $values.headers $values.secretHeaders) }}
  {{- fail "the other prometheus values need prometheus.url; set it, or leave them out" }}
{{- else if and $token.existingSecret $token.serviceAccount }}
  {{- fail "set one of prometheus.token.existingSecret and prometheus.token.serviceAccount, not both" }}
{{- else if and $ca.existingSecret $ca.existingConfigMap }}
  {{- fail "set one of prometheus.ca.existingSecret and prometheus.ca.existingConfigMap, not both" }}
{{- else if and $hasCA (not $isHTTPS) }}
  {{- fail "prometheus.ca needs a prometheus.url that starts with https://" }}
{{- end }}
args:
  {{- with $values.url }}
  - {{ print "--prometheus-url=" . | quote }}
  {{- end }}
  {{- if $token.existingSecret }}
  - --prometheus-token-file=/prometheus-token/token
  {{- else if $token.serviceAccount }}
  - --prometheus-token-file=/var/run/secrets/kubernetes.io/serviceaccount/token
  {{- end }}
  {{- if $hasCA }}
  - --prometheus-ca-file=/prometheus-ca/ca.crt
  {{- end }}
{{- /* Headers go in a variable, because other users of a node can read a command line. The kubelet fills in $(NAME). */}}
env:
  {{- $lines := list }}
  {{- range $name, $value := $values.headers }}
    {{- $lines = append $lines (printf "%s=%s" $name (replace "$" "$$" $value)) }}
  {{- end }}
  {{- range $name, $source := $values.secretHeaders }}
    {{- $variable := printf "PROMETHEUS_HEADER_%d" (len $lines) }}
    {{- $lines = append $lines (printf "%s=$(%s)" $name $variable) }}
  - {name: {{ $variable }}, valueFrom: {secretKeyRef: {{ toJson $source }}}}
  {{- end }}
  {{- with $lines }}
  - {name: FLOTILLA_PROMETHEUS_HEADERS, value: {{ join "\n" . | quote }}}
  {{- end }}
volumeMounts:
  {{- if $token.existingSecret }}
  - {name: prometheus-token, mountPath: /prometheus-token, readOnly: true}
  {{- end }}
  {{- if $hasCA }}
  - {name: prometheus-ca, mountPath: /prometheus-ca, readOnly: true}
  {{- end }}
volumes:
  {{- with $token.existingSecret }}
  - {name: prometheus-token, secret: {secretName: {{ quote . }}, items: [{key: {{ $token.key | default "token" | quote }}, path: token}]}}
  {{- end }}
  {{- $items := list (dict "key" ($ca.key | default "ca.crt") "path" "ca.crt") | toJson }}
  {{- with $ca.existingSecret }}
  - {name: prometheus-ca, secret: {secretName: {{ quote . }}, items: {{ $items }}}}
  {{- end }}
  {{- with $ca.existingConfigMap }}
  - {name: prometheus-ca, configMap: {name: {{ quote . }}, items: {{ $items }}}}
  {{- end }}
{{- end }}
