{{- if not .Values.advertise }}
{{- fail "advertise is required: say where agents reach the hub, as in --set 'advertise={hub.example.com:7443}'" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "flotilla.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "flotilla.podLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "flotilla.pod" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "flotilla.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - {{- include "flotilla.container" . | nindent 10 }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --listen={{ .Values.bindAddress }}:7443
            - --admin-listen={{ .Values.bindAddress }}:7480
            - --tunnel-listen={{ .Values.bindAddress }}:7445
            - --advertise={{ join "," .Values.advertise }}
            - --failovers-per-minute={{ .Values.failoversPerMinute | int }}
            - --lost-after={{ .Values.lostAfter }}
            - --cert-lifetime={{ .Values.certLifetime }}
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.otlpEndpoint }}
            - {{ print "--otlp-endpoint=" . | quote }}
            {{- end }}
            {{- if .Values.deliverSecrets }}
            - --deliver-secrets
            {{- end }}
            {{- with (.Values.dns).domains }}
            - --dns-domains={{ join "," . }}
            {{- end }}
            {{- with (.Values.clusterProfiles).namespace }}
            - --cluster-profile-namespace={{ . }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook-listen={{ .Values.bindAddress }}:7444
            {{- end }}
            {{- with .Values.ca.existingSecret }}
            - {{ print "--ca-secret=" . | quote }}
            {{- end }}
          env:
            - name: FLOTILLA_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: agents, containerPort: 7443}
            - {name: webhook, containerPort: 7444}
            - {name: tunnel, containerPort: 7445}
            - {name: admin, containerPort: 7480}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "flotilla.selector" . | nindent 6 }}
