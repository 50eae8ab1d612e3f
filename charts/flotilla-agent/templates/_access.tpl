{{- /* The value of --allow-access. `helm upgrade --reuse-values` from a chart without allowAccess leaves that unset. */}}
{{- define "flotilla.allowedAccess" -}}
{{- /* `--set allowAccess={}` gives a list of one empty string. */}}
{{- $given := ternary .Values.allowAccess (list "logs") (kindIs "slice" .Values.allowAccess) | compact | uniq }}
{{- if and (has "none" $given) (gt (len $given) 1) }}
  {{- fail "allowAccess: none cannot be listed with anything else" }}
{{- end }}
{{- join "," $given | default "none" }}
{{- end }}
