{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: flotilla-hub-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  selector: {{- include "flotilla.selector" . | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
# The hub fills in caBundle. The webhook fails open, and sees neither deletions nor changes of metadata alone, so it
# cannot hold up a finalizer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: flotilla-hub
  labels: {{- include "flotilla.labels" . | nindent 4 }}
webhooks:
  - name: webapps.flotilla.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: flotilla-hub-webhook, namespace: {{ .Release.Namespace | quote }}, path: /review}
    rules:
      - apiGroups: [flotilla.dev]
        apiVersions: [v1alpha1]
        resources: [webapps, fleetpolicies]
        operations: [CREATE, UPDATE]
    matchConditions:
      - {name: spec-changed, expression: "request.operation == 'CREATE' || object.spec != oldObject.spec"}
  # This one only warns, when `kubectl scale` meets an autoscaler.
  - name: scale.webapps.flotilla.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: flotilla-hub-webhook, namespace: {{ .Release.Namespace | quote }}, path: /review-scale}
    rules:
      - {apiGroups: [flotilla.dev], apiVersions: [v1alpha1], resources: [webapps/scale], operations: [UPDATE]}
{{- end }}
