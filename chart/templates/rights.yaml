{{- /* Made by `make reference`. Edit cli/manifests.py or kube/rights.py. */}}
{{- $values := include "va-guard.values" . | fromJson }}
{{- $labels := include "va-guard.labels" . }}
{{- $annotations := include "va-guard.annotations" . }}
{{- $namespace := .Release.Namespace }}
{{- $hub := $values.serviceAccount }}
{{- $prefix := $values.userNamespacePrefix }}
{{- $sweep := ternary $values.sweep.serviceAccount "" $values.sweep.enabled }}
{{- $case := print $values.mode (and $prefix "+prefix") (and $sweep "+sweep") }}
{{- if has $case (list "observe" "observe+sweep" "observe+prefix" "observe+prefix+sweep" "pin" "pin+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
subjects:
- kind: ServiceAccount
  name: "{{ $hub }}"
  namespace: "{{ $namespace }}"
{{- if has $case (list "observe" "observe+sweep" "observe+prefix" "observe+prefix+sweep" "pin+prefix" "pin+prefix+sweep" "repair+prefix" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
  namespace: "{{ $namespace }}"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
  resourceNames: [va-guard-hub]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, create, patch]
  resourceNames: [va-guard-history-hub]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, list, watch]
  resourceNames: [va-guard-history-sweep]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
  namespace: "{{ $namespace }}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
subjects:
- kind: ServiceAccount
  name: "{{ $hub }}"
  namespace: "{{ $namespace }}"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
  namespace: kube-node-lease
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
subjects:
- kind: ServiceAccount
  name: "{{ $hub }}"
  namespace: "{{ $namespace }}"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.node-events"
  namespace: default
rules:
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.node-events"
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "va-guard.{{ $namespace }}.{{ $hub }}.node-events"
subjects:
- kind: ServiceAccount
  name: "{{ $hub }}"
  namespace: "{{ $namespace }}"
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.sweep-account"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [secrets]
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "{{ $namespace }}"
  matchConditions:
  - name: the-hub
    expression: "request.userInfo.username.startsWith('system:serviceaccount:{{ $namespace }}:')"
  variables:
  - name: isPod
    expression: "request.resource.resource == 'pods'"
  - name: item
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
  - name: account
    expression: "variables.isPod ? variables.item.spec.?serviceAccountName.orValue('') : variables.item.metadata.?annotations[?'kubernetes.io/service-account.name'].orValue('')"
  - name: isHelmRecord
    expression: "!variables.isPod && (variables.item.metadata.name.startsWith('sh.helm.release.') || variables.item.metadata.?labels[?'owner'].orValue('') == 'helm')"
  - name: mayRunHelm
    expression: "request.userInfo.username != 'system:serviceaccount:{{ $namespace }}:{{ $hub }}' && authorizer.group('').resource('secrets').namespace('{{ $namespace }}').check('update').allowed()"
  validations:
  - expression: "request.operation == 'DELETE' || variables.account != '{{ $sweep }}'"
    message: "the account {{ $sweep }} is reserved for va-guard's sweep"
    reason: Forbidden
  - expression: '!variables.isHelmRecord || variables.mayRunHelm'
    message: "va-guard does not let the hub change Helm's release records"
    reason: Forbidden
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.sweep-account"
spec:
  policyName: "va-guard.{{ $namespace }}.{{ $hub }}.sweep-account"
  validationActions: [Deny]
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "{{ $sweep }}"
  namespace: "{{ $namespace }}"
{{- end }}
{{- if has $case (list "observe+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch]
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
subjects:
- kind: ServiceAccount
  name: "{{ $sweep }}"
  namespace: "{{ $namespace }}"
{{- end }}
{{- if has $case (list "observe+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
  namespace: "{{ $namespace }}"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
  resourceNames: [va-guard-sweep]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, create, patch]
  resourceNames: [va-guard-history-sweep]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
  namespace: "{{ $namespace }}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
subjects:
- kind: ServiceAccount
  name: "{{ $sweep }}"
  namespace: "{{ $namespace }}"
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
  namespace: kube-node-lease
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
subjects:
- kind: ServiceAccount
  name: "{{ $sweep }}"
  namespace: "{{ $namespace }}"
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}.node-events"
  namespace: default
rules:
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
{{- end }}
{{- if has $case (list "observe+sweep" "observe+prefix+sweep" "pin+sweep" "pin+prefix+sweep" "repair+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}.node-events"
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "va-guard.{{ $namespace }}.{{ $sweep }}.node-events"
subjects:
- kind: ServiceAccount
  name: "{{ $sweep }}"
  namespace: "{{ $namespace }}"
{{- end }}
{{- if has $case (list "observe+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
{{- end }}
{{- if has $case (list "observe+prefix+sweep" "pin+prefix+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
  namespace: "{{ $namespace }}"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
  resourceNames: [va-guard-sweep]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, create, patch]
  resourceNames: [va-guard-history-sweep]
{{- end }}
{{- if has $case (list "pin" "pin+sweep" "repair" "repair+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
  namespace: "{{ $namespace }}"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
  resourceNames: [va-guard-hub]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, create, patch]
  resourceNames: [va-guard-history-hub]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, list, watch]
  resourceNames: [va-guard-history-sweep]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
{{- end }}
{{- if has $case (list "pin+sweep" "repair+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch, delete, patch]
- apiGroups: ['']
  resources: [nodes/status]
  verbs: [patch]
{{- end }}
{{- if has $case (list "pin+sweep" "repair+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
  namespace: "{{ $namespace }}"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
  resourceNames: [va-guard-sweep]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, create, patch]
  resourceNames: [va-guard-history-sweep]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch, delete]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch, create]
{{- end }}
{{- if has $case (list "pin+prefix" "pin+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
{{- end }}
{{- if has $case (list "pin+prefix+sweep" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $sweep }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch, delete, patch]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch, delete]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch, create]
- apiGroups: ['']
  resources: [nodes/status]
  verbs: [patch]
{{- end }}
{{- if has $case (list "repair" "repair+sweep" "repair+prefix" "repair+prefix+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.narrow-edits"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [storage.k8s.io]
      apiVersions: [v1]
      operations: [DELETE, UPDATE]
      resources: [volumeattachments]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes/status]
  matchConditions:
  - name: the-hub
    expression: "request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $hub }}'"
  variables:
  - {name: old, expression: dyn(oldObject)}
  - name: new
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
  - {name: oldInUse, expression: 'variables.old.status.?volumesInUse.orValue([])'}
  - {name: newInUse, expression: 'variables.new.status.?volumesInUse.orValue([])'}
  - name: oldLabels
    expression: "variables.old.metadata.?labels.orValue({})"
  - name: newLabels
    expression: "variables.new.metadata.?labels.orValue({})"
  - {name: oldFinalizers, expression: 'variables.old.metadata.?finalizers.orValue([])'}
  - {name: newFinalizers, expression: 'variables.new.metadata.?finalizers.orValue([])'}
  validations:
  - expression: "'va-guard/{{ $namespace }}' in variables.oldLabels || 'va-guard/{{ $namespace }}' in variables.newLabels"
    message: "va-guard may only write to what has the label va-guard/{{ $namespace }}"
    reason: Forbidden
  - expression: "variables.newLabels.all(k, k in ['va-guard/{{ $namespace }}'] || (k in variables.oldLabels && variables.newLabels[k] == variables.oldLabels[k])) && variables.oldLabels.all(k, k in ['va-guard/{{ $namespace }}'] || (k in variables.newLabels && variables.oldLabels[k] == variables.newLabels[k])) && variables.newLabels[?'va-guard/{{ $namespace }}'].orValue('writing') == 'writing'"
    message: va-guard may only set and remove its own label
    reason: Forbidden
  - expression: "request.resource.resource == 'volumeattachments' || (variables.new.metadata.all(k, k in ['managedFields', 'labels'] || (k in variables.old.metadata && variables.new.metadata[k] == variables.old.metadata[k])) && variables.old.metadata.all(k, k in ['managedFields', 'labels'] || (k in variables.new.metadata && variables.old.metadata[k] == variables.new.metadata[k])) && variables.new.status.all(k, k in ['volumesInUse'] || (k in variables.old.status && variables.new.status[k] == variables.old.status[k])) && variables.old.status.all(k, k in ['volumesInUse'] || (k in variables.new.status && variables.old.status[k] == variables.new.status[k])) && variables.newInUse.all(item, item in variables.oldInUse) && variables.oldInUse.all(e, e.startsWith('kubernetes.io/csi/') || e in variables.newInUse))"
    message: "va-guard may only remove CSI volumes from a node's status.volumesInUse"
    reason: Forbidden
  - expression: "request.resource.resource == 'nodes' || (variables.new.metadata.all(k, k in ['managedFields', 'labels', 'finalizers'] || (k in variables.old.metadata && variables.new.metadata[k] == variables.old.metadata[k])) && variables.old.metadata.all(k, k in ['managedFields', 'labels', 'finalizers'] || (k in variables.new.metadata && variables.old.metadata[k] == variables.new.metadata[k])) && variables.new.spec == variables.old.spec && variables.newFinalizers.all(item, item in variables.oldFinalizers))"
    message: va-guard may only remove finalizers from an attachment
    reason: Forbidden
  - expression: "request.resource.resource == 'nodes' || has(variables.old.spec.source.persistentVolumeName)"
    message: va-guard may not touch an attachment that names no PersistentVolume
    reason: Forbidden
{{- end }}
{{- if has $case (list "repair" "repair+sweep" "repair+prefix" "repair+prefix+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.narrow-edits"
spec:
  policyName: "va-guard.{{ $namespace }}.{{ $hub }}.narrow-edits"
  validationActions: [Deny]
{{- end }}
{{- if has $case (list "repair" "repair+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.own-volumes"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [storage.k8s.io]
      apiVersions: [v1]
      operations: [DELETE, UPDATE]
      resources: [volumeattachments]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes/status]
  matchConditions:
  - name: the-hub
    expression: "request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $hub }}'"
  variables:
  - {name: old, expression: dyn(oldObject)}
  - name: new
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
  - {name: oldInUse, expression: 'variables.old.status.?volumesInUse.orValue([])'}
  - {name: newInUse, expression: 'variables.new.status.?volumesInUse.orValue([])'}
  - name: isOurs
    expression: "has(params.spec.claimRef) && (params.spec.claimRef.namespace == '{{ $namespace }}')"
  - name: entry
    expression: "'kubernetes.io/csi/' + params.spec.csi.driver + '^' + params.spec.csi.volumeHandle"
  validations:
  - expression: "request.resource.resource == 'nodes' || variables.isOurs || variables.old.spec.source.?persistentVolumeName.orValue('') != params.metadata.name"
    message: "va-guard may only touch attachments of its own hub's volumes"
    reason: Forbidden
  - expression: "request.resource.resource == 'volumeattachments' || variables.isOurs || (has(params.spec.csi) ? !(variables.entry in variables.oldInUse) || variables.entry in variables.newInUse : (!has(params.spec.awsElasticBlockStore) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/ebs.csi.aws.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.awsElasticBlockStore.volumeID.substring(params.spec.awsElasticBlockStore.volumeID.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.gcePersistentDisk) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/pd.csi.storage.gke.io^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.gcePersistentDisk.pdName.substring(params.spec.gcePersistentDisk.pdName.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.azureDisk) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/disk.csi.azure.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.azureDisk.diskURI.substring(params.spec.azureDisk.diskURI.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.cinder) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/cinder.csi.openstack.org^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.cinder.volumeID.substring(params.spec.cinder.volumeID.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.vsphereVolume) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/csi.vsphere.vmware.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.vsphereVolume.volumePath.substring(params.spec.vsphereVolume.volumePath.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.portworxVolume) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/pxd.portworx.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.portworxVolume.volumeID.substring(params.spec.portworxVolume.volumeID.lastIndexOf('/') + 1)) || e in variables.newInUse)))"
    message: "va-guard may only remove its own hub's volumes from volumesInUse"
    reason: Forbidden
  paramKind: {apiVersion: v1, kind: PersistentVolume}
{{- end }}
{{- if has $case (list "repair" "repair+sweep" "repair+prefix" "repair+prefix+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.own-volumes"
spec:
  policyName: "va-guard.{{ $namespace }}.{{ $hub }}.own-volumes"
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
  matchResources:
    objectSelector:
      matchExpressions:
      - key: "va-guard/{{ $namespace }}"
        operator: Exists
{{- end }}
{{- if has $case (list "repair" "repair+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch, delete, patch]
- apiGroups: ['']
  resources: [nodes/status]
  verbs: [patch]
{{- end }}
{{- if has $case (list "repair+prefix" "repair+prefix+sweep") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}.own-volumes"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [storage.k8s.io]
      apiVersions: [v1]
      operations: [DELETE, UPDATE]
      resources: [volumeattachments]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes/status]
  matchConditions:
  - name: the-hub
    expression: "request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $hub }}'"
  variables:
  - {name: old, expression: dyn(oldObject)}
  - name: new
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
  - {name: oldInUse, expression: 'variables.old.status.?volumesInUse.orValue([])'}
  - {name: newInUse, expression: 'variables.new.status.?volumesInUse.orValue([])'}
  - name: isOurs
    expression: "has(params.spec.claimRef) && (params.spec.claimRef.namespace == '{{ $namespace }}' || params.spec.claimRef.namespace.startsWith('{{ $prefix }}'))"
  - name: entry
    expression: "'kubernetes.io/csi/' + params.spec.csi.driver + '^' + params.spec.csi.volumeHandle"
  validations:
  - expression: "request.resource.resource == 'nodes' || variables.isOurs || variables.old.spec.source.?persistentVolumeName.orValue('') != params.metadata.name"
    message: "va-guard may only touch attachments of its own hub's volumes"
    reason: Forbidden
  - expression: "request.resource.resource == 'volumeattachments' || variables.isOurs || (has(params.spec.csi) ? !(variables.entry in variables.oldInUse) || variables.entry in variables.newInUse : (!has(params.spec.awsElasticBlockStore) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/ebs.csi.aws.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.awsElasticBlockStore.volumeID.substring(params.spec.awsElasticBlockStore.volumeID.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.gcePersistentDisk) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/pd.csi.storage.gke.io^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.gcePersistentDisk.pdName.substring(params.spec.gcePersistentDisk.pdName.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.azureDisk) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/disk.csi.azure.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.azureDisk.diskURI.substring(params.spec.azureDisk.diskURI.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.cinder) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/cinder.csi.openstack.org^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.cinder.volumeID.substring(params.spec.cinder.volumeID.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.vsphereVolume) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/csi.vsphere.vmware.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.vsphereVolume.volumePath.substring(params.spec.vsphereVolume.volumePath.lastIndexOf('/') + 1)) || e in variables.newInUse)) && (!has(params.spec.portworxVolume) || variables.oldInUse.all(e, !e.startsWith('kubernetes.io/csi/pxd.portworx.com^') || !e.substring(e.lastIndexOf('/') + 1).endsWith(params.spec.portworxVolume.volumeID.substring(params.spec.portworxVolume.volumeID.lastIndexOf('/') + 1)) || e in variables.newInUse)))"
    message: "va-guard may only remove its own hub's volumes from volumesInUse"
    reason: Forbidden
  paramKind: {apiVersion: v1, kind: PersistentVolume}
{{- end }}
{{- if has $case (list "repair+prefix" "repair+prefix+sweep") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ $labels }}
  annotations: {{ $annotations }}
  name: "va-guard.{{ $namespace }}.{{ $hub }}"
rules:
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [get, list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch, delete, patch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
- apiGroups: ['']
  resources: [nodes/status]
  verbs: [patch]
{{- end }}
