{{- if and .Values.token.value .Values.token.existingSecret }}
{{- fail "set one of token.value and token.existingSecret, not both; `--set token.value=` clears the first" }}
{{- else if not (or .Values.token.value .Values.token.existingSecret (lookup "v1" "Secret" .Release.Namespace "flotilla-agent")) }}
{{- fail "set one of token.value and token.existingSecret; `flotilla cluster invite NAME` makes a token" }}
{{- end }}
{{- if and .Values.clusterName .Values.clusterNameAnnotation }}
{{- fail "set one of clusterName and clusterNameAnnotation, not both" }}
{{- end }}
{{- $prometheus := include "flotilla.prometheus" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
spec:
  # A cluster has one stream, so a second agent could only stand by.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "flotilla.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "flotilla.podLabels" . | nindent 8 }}
      annotations:
        # Restarts the pod when the token changes.
        flotilla.dev/token-checksum: {{ .Values.token.value | sha256sum | trunc 16 | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "flotilla.pod" . | nindent 6 }}
      containers:
        - {{- include "flotilla.container" . | nindent 10 }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --token-file=/token/token
            - --admin-listen={{ .Values.bindAddress }}:7481
            - --allow-namespaces={{ join "," .Values.allowNamespaces }}
            {{- /* Values reused from a chart without these two may pin an image that does not know their flags. */}}
            {{- if hasKey .Values "allowKinds" }}
            - --allow-kinds={{ include "flotilla.allowedKinds" . | fromJson | keys | sortAlpha | join "," }}
            {{- end }}
            {{- if hasKey .Values "allowAccess" }}
            - --allow-access={{ include "flotilla.allowedAccess" . }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.otlpEndpoint }}
            - {{ print "--otlp-endpoint=" . | quote }}
            {{- end }}
            {{- if .Values.acceptSecrets }}
            - --accept-secrets
            {{- end }}
            {{- with .Values.clusterName }}
            - --cluster-name={{ . }}
            {{- end }}
            {{- with .Values.clusterNameAnnotation }}
            - --cluster-name-annotation={{ . }}
            {{- end }}
            {{- with .Values.hub }}
            - --hub={{ . }}
            {{- end }}
            {{- range $key, $value := .Values.namespaceLabels }}
            - {{ printf "--namespace-labels=%s=%s" $key $value | quote }}
            {{- end }}
            {{- with $prometheus.args }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if or .Values.httpsProxy .Values.extraEnv $prometheus.env }}
          env:
            {{- with $prometheus.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- with .Values.httpsProxy }}
            - {name: HTTPS_PROXY, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - {name: admin, containerPort: 7481}
          volumeMounts:
            - {name: token, mountPath: /token, readOnly: true}
            {{- with $prometheus.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: token
          secret:
            secretName: {{ .Values.token.existingSecret | default "flotilla-agent-token" | quote }}
            # The token's Secret may be deleted once the agent has joined.
            optional: true
        {{- with $prometheus.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
