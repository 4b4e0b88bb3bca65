{{- $repair := eq .Values.mode "repair" }}
{{- $events := ne .Values.mode "observe" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "va-guard.name" . }}
rules:
  - { apiGroups: [""], resources: [persistentvolumes], verbs: [get, list] }
  - { apiGroups: [""], resources: [nodes], verbs: [get, list] }
  - { apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list] }
  - { apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get, list] }
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch{{ if $repair }}, delete, patch{{ end }}]
  {{- if and $events .Values.userNamespacePrefix }}
  - { apiGroups: [""], resources: [events], verbs: [create] }
  {{- end }}
  {{- if $repair }}
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  {{- end }}
---
{{ include "va-guard.binding" (dict "root" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "va-guard.name" . }}
  namespace: kube-node-lease
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list] }
---
{{ include "va-guard.binding" (dict "root" . "namespace" "kube-node-lease") }}
{{- if and $events (not .Values.userNamespacePrefix) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "va-guard.name" . }}
  namespace: {{ quote .Release.Namespace }}
rules:
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
{{ include "va-guard.binding" (dict "root" . "namespace" .Release.Namespace) }}
{{- end }}
