# `flotilla rollout history` names the user in this annotation as the approver, so it must be true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flotilla-approver-name
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [flotilla.dev], apiVersions: ["*"], operations: [UPDATE], resources: [webapps]}
  matchConditions:
    - {name: names-an-approver, expression: "has(object.metadata.annotations) && 'flotilla.dev/approved-by' in object.metadata.annotations"}
  variables:
    - {name: after, expression: object.metadata.annotations}
    - {name: before, expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"}
    - name: isWritten
      expression: >-
        ['flotilla.dev/approved-by', 'flotilla.dev/promote', 'flotilla.dev/promote-full'].exists(key,
        key in variables.after && (!(key in variables.before) || variables.before[key] != variables.after[key]))
    # An id that the hub does not wait for approves nothing, and a restore may bring one back.
    - name: awaited
      expression: >-
        [dyn(oldObject).?status.?awaiting.?promote.orValue('-'), dyn(oldObject).?status.?awaiting.?promoteFull.orValue('-')]
  validations:
    - expression: >-
        !variables.isWritten || variables.awaited.all(id,
        !variables.after['flotilla.dev/approved-by'].startsWith(string(id) + '/')
        || variables.after['flotilla.dev/approved-by'] == string(id) + '/' + request.userInfo.username)
      message: flotilla.dev/approved-by must end in your own name, which `kubectl auth whoami` shows
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flotilla-approver-name
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  policyName: flotilla-approver-name
  validationActions: [Deny]
{{- if (.Values.approvals).separate }}
---
# Approving is patching an annotation. The policy below keeps a holder of this role from patching anything else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla-approve
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  - {apiGroups: [flotilla.dev], resources: [webapps], verbs: [get, list, watch, patch, approve]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flotilla-separate-approvals
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # A write to the status or the scale subresource cannot change an annotation.
    resourceRules:
      - {apiGroups: [flotilla.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [webapps]}
  variables:
    - name: approvals
      expression: >-
        ['flotilla.dev/promote', 'flotilla.dev/promote-full', 'flotilla.dev/approved-by', 'flotilla.dev/skip',
        'flotilla.dev/unfreeze', 'flotilla.dev/accept', 'flotilla.dev/approve-removals']
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    # The annotations that are added or changed. Removing one approves nothing, and GitOps tools do it.
    - name: written
      expression: variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key])
    - name: changesOnlyApprovals
      expression: >-
        object.spec == oldObject.spec
        {{- range list "labels" "finalizers" "ownerReferences" }}
        && dyn(object.metadata).?{{ . }} == dyn(oldObject.metadata).?{{ . }}
        {{- end }}
        && variables.written.all(key, key in variables.approvals)
        && variables.before.all(key, key in variables.after || key in variables.approvals)
    - name: mayApprove
      expression: authorizer.requestResource.check('approve').allowed()
  validations:
    - expression: "!variables.written.exists(key, key in variables.approvals) || variables.mayApprove"
      message: >-
        to promote, skip, unfreeze, accept or approve removals you need the verb approve on this WebApp; ask someone
        with the role flotilla-approve, or take the annotation for it out of your manifest
      reason: Forbidden
    - expression: >-
        request.operation == 'CREATE' || variables.changesOnlyApprovals || !variables.mayApprove
        || authorizer.requestResource.check('update').allowed()
      message: an approver may change only the annotations that approve; any other change needs the verb update
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flotilla-separate-approvals
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  policyName: flotilla-separate-approvals
  validationActions: [Deny]
{{- end }}
