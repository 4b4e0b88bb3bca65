{{- define "va-guard.name" -}}
va-guard.{{ .Release.Namespace }}.{{ .Values.serviceAccount }}
{{- end }}

{{- /* Binds the role of that name to the hub. With a namespace it is a Role, else a ClusterRole. */}}
{{- define "va-guard.binding" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "va-guard.name" .root }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "va-guard.name" .root }}
subjects:
  - kind: ServiceAccount
    name: {{ quote .root.Values.serviceAccount }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{- /* What the two policies' specs share. It ends inside resourceRules. */}}
{{- define "va-guard.policy" -}}
failurePolicy: Fail
matchConditions:
  - name: the-hub
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Values.serviceAccount }}'
variables:
  - { name: new, expression: dyn(object) }
  - { name: old, expression: dyn(oldObject) }
matchConstraints:
  resourceRules:
    - { apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [DELETE, UPDATE], resources: [volumeattachments] }
{{- end }}

{{- /* CEL: the field (first argument) is unchanged but for some keys (second). */}}
{{- define "va-guard.sameBut" -}}
{{- $new := print "variables.new." (first .) }}{{ $old := print "variables.old." (first .) -}}
{{ $new }}.all(k, k in [{{ last . }}] || (k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k])) && {{ $old }}.all(k, k in [{{ last . }}] || (k in {{ $new }} && {{ $old }}[k] == {{ $new }}[k]))
{{- end }}

{{- define "va-guard.onlyShrinks" -}}
(!has(variables.new.{{ . }}) || (has(variables.old.{{ . }}) && variables.new.{{ . }}.all(item, item in variables.old.{{ . }})))
{{- end }}

{{- define "va-guard.isOurs" -}}
(has(params.spec.claimRef) && (params.spec.claimRef.namespace == '{{ .Release.Namespace }}'
{{- with .Values.userNamespacePrefix }} || params.spec.claimRef.namespace.startsWith('{{ . }}'){{ end }}))
{{- end }}
