apiVersion: v1
kind: Service
metadata:
  {{- include "flotilla.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    {{- include "flotilla.selector" . | nindent 4 }}
    # The leader puts this label on its pod.
    flotilla.dev/leader: "true"
  ports:
    - name: agents
      port: {{ .Values.service.port }}
      targetPort: agents
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
