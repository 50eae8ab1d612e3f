apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla-view
  labels:
    {{- include "flotilla.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # MemberClusters and FleetPolicies have no namespace, so only a cluster-wide binding shows them.
  - {apiGroups: [flotilla.dev], resources: [webapps, memberclusters, fleetpolicies], verbs: [get, list, watch]}
  - {apiGroups: [flotilla.dev], resources: [webapps/status, webapps/scale], verbs: [get]}
  # For `flotilla logs`, `pods` and `events`.
  - {apiGroups: [flotilla.dev], resources: [logrequests], verbs: [create]}
---
# Bind this cluster-wide for tenants. It lets `flotilla explain`, `plan` and `render` see the fleet, and shows no app.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla-fleet-reader
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  - {apiGroups: [flotilla.dev], resources: [memberclusters, fleetpolicies], verbs: [get, list, watch]}
---
# Editors may not write the status, which holds the hub's decision, or MemberClusters and FleetPolicies, which move
# everyone's apps.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla-edit
  labels:
    {{- include "flotilla.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [flotilla.dev], resources: [webapps], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [flotilla.dev], resources: [webapps/scale], verbs: [update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla-admin
  labels:
    {{- include "flotilla.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # For `flotilla exec` and `port-forward`.
  - {apiGroups: [flotilla.dev], resources: [execrequests], verbs: [create]}
---
# Lets `flotilla status` warn any user when no hub is running.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flotilla-lease-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [flotilla-hub], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flotilla-lease-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flotilla-lease-reader}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
