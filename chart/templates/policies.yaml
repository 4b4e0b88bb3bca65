{{- if eq .Values.mode "repair" }}
{{- $name := include "va-guard.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.narrow-edits
spec:
  {{- include "va-guard.policy" . | nindent 2 }}
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status] }
  validations:
    - message: va-guard may only remove entries from a node's status.volumesInUse
      reason: Forbidden
      expression: >-
        request.resource.resource != 'nodes' ||
        ({{ include "va-guard.sameBut" (list "metadata" "'managedFields'") }} &&
        {{ include "va-guard.sameBut" (list "status" "'volumesInUse'") }} &&
        {{ include "va-guard.onlyShrinks" "status.volumesInUse" }})
    - message: va-guard may only remove finalizers from an attachment
      reason: Forbidden
      expression: >-
        request.resource.resource == 'nodes' || request.operation == 'DELETE' ||
        ({{ include "va-guard.sameBut" (list "metadata" "'managedFields', 'finalizers'") }} &&
        variables.new.spec == variables.old.spec &&
        {{ include "va-guard.onlyShrinks" "metadata.finalizers" }})
    - message: va-guard may not touch an attachment that names no PersistentVolume
      reason: Forbidden
      expression: >-
        request.resource.resource == 'nodes' || has(variables.old.spec.source.persistentVolumeName)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.narrow-edits
spec:
  policyName: {{ $name }}.narrow-edits
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.own-volumes
spec:
  paramKind: { apiVersion: v1, kind: PersistentVolume }
  {{- include "va-guard.policy" . | nindent 2 }}
      {{- if .Values.confineNodeEdits }}
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status] }
      {{- end }}
  validations:
    - message: va-guard may only touch attachments of its own hub's volumes
      reason: Forbidden
      expression: >-
        request.resource.resource == 'nodes' ||
        variables.old.spec.source.?persistentVolumeName.orValue('') != params.metadata.name ||
        {{ include "va-guard.isOurs" . }}
    {{- if .Values.confineNodeEdits }}
    - message: va-guard may only remove its own hub's volumes from volumesInUse
      reason: Forbidden
      expression: >-
        request.resource.resource != 'nodes' || !has(params.spec.csi) ||
        {{ include "va-guard.isOurs" . }} ||
        ['kubernetes.io/csi/' + params.spec.csi.driver + '^' + params.spec.csi.volumeHandle].all(entry,
        !(entry in variables.old.status.?volumesInUse.orValue([])) ||
        entry in variables.new.status.?volumesInUse.orValue([]))
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.own-volumes
spec:
  policyName: {{ $name }}.own-volumes
  validationActions: [Deny]
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
{{- end }}
