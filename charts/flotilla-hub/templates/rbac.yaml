{{ include "flotilla.account" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Chart.Name }}-{{ .Release.Namespace }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  # Patching is for the finalizer.
  - {apiGroups: [flotilla.dev], resources: [webapps], verbs: [get, list, watch, patch]}
  - {apiGroups: [flotilla.dev], resources: [webapps/status], verbs: [update, patch]}
  # Creating is for open tokens, and patching for the identity.
  - {apiGroups: [flotilla.dev], resources: [memberclusters], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [flotilla.dev], resources: [memberclusters/status], verbs: [update]}
  - {apiGroups: [flotilla.dev], resources: [fleetpolicies], verbs: [list, watch]}
  - {apiGroups: [flotilla.dev], resources: [fleetpolicies/status], verbs: [update]}
  # The hub deletes each request as it uses it, or after a minute.
  - {apiGroups: [flotilla.dev], resources: [logrequests, execrequests], verbs: [get, list, watch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Clusters admit namespaces by their labels.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ .Release.Namespace | quote }}], verbs: [get]}
  {{- if .Values.deliverSecrets }}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  {{- end }}
  {{- if (.Values.dns).domains }}
  - {apiGroups: [externaldns.k8s.io], resources: [dnsendpoints], verbs: [list, watch, create, update, delete]}
  {{- end }}
  {{- if .Values.webhook.enabled }}
  # To set the webhook's caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [flotilla-hub]
    verbs: [list, watch, patch]
  {{- end }}
  # To tell the deletion of a CRD from the deletion of an app.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [webapps.flotilla.dev, memberclusters.flotilla.dev]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "flotilla.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [flotilla-hub], verbs: [get, update]}
  # The fleet's keys, the tokens' hashes, the values that stageSecrets keeps, and the URLs for notifications.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
  # Tombstones, and the profile.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [flotilla-hub], verbs: [get, patch]}
  # To put the leader's label on its pod.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
{{- with (.Values.clusterProfiles).namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flotilla-cluster-profiles
  namespace: {{ quote . }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flotilla-cluster-profiles
  namespace: {{ quote . }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flotilla-cluster-profiles}
subjects: [{kind: ServiceAccount, name: {{ $.Chart.Name }}, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
