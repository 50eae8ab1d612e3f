{{- /*
The kinds in allowKinds, as a JSON map from `Kind.group` to the plural in its API path. The list for `default` is the
agent's own. The base kinds are left out, because they are always allowed.
*/}}
{{- define "flotilla.allowedKinds" -}}
{{- $default := list
  "CronJob.batch" "DaemonSet.apps" "NetworkPolicy.networking.k8s.io" "PersistentVolumeClaim" "StatefulSet.apps"
  "GRPCRoute.gateway.networking.k8s.io" "TCPRoute.gateway.networking.k8s.io" "TLSRoute.gateway.networking.k8s.io"
  "UDPRoute.gateway.networking.k8s.io" "PodMonitor.monitoring.coreos.com" "PrometheusRule.monitoring.coreos.com"
  "ServiceMonitor.monitoring.coreos.com" "Certificate.cert-manager.io" }}
{{- $base := list
  "ServiceAccount" "ConfigMap" "Service" "Deployment.apps" "HorizontalPodAutoscaler.autoscaling"
  "PodDisruptionBudget.policy" "Ingress.networking.k8s.io" "HTTPRoute.gateway.networking.k8s.io" }}
{{- /* `helm upgrade --reuse-values` from a chart without this value leaves it unset. */}}
{{- $given := ternary .Values.allowKinds (list "default") (kindIs "slice" .Values.allowKinds) }}
{{- $entries := concat (without $given "default") (ternary $default (list) (has "default" $given)) }}
{{- $plurals := dict }}
{{- range $entry := $entries }}
  {{- $name := first (splitList "/" $entry) }}
  {{- $plural := lower (first (splitList "." $name)) }}
  {{- if contains "/" $entry }}
    {{- $plural = last (splitList "/" $entry) }}
  {{- else if eq $name "Endpoints" }}
  {{- else if regexMatch "(s|x|z|ch|sh)$" $plural }}
    {{- $plural = print $plural "es" }}
  {{- else if regexMatch "[^aeiou]y$" $plural }}
    {{- $plural = print (trimSuffix "y" $plural) "ies" }}
  {{- else }}
    {{- $plural = print $plural "s" }}
  {{- end }}
  {{- if eq $name "Secret" }}
    {{- fail "allowKinds: set acceptSecrets to allow Secrets" }}
  {{- else if has $name (list "Pod" "Job.batch") }}
    {{- fail (printf "allowKinds: no app can have a %s, because repair would run it again" $name) }}
  {{- else if not (or (has $name $base) (hasKey $plurals $name)) }}
    {{- $_ := set $plurals $name $plural }}
  {{- end }}
{{- end }}
{{- toJson $plurals }}
{{- end }}
