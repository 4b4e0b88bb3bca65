{{- /* JSON: the labels of every object. */}}
{{- define "va-guard.labels" -}}
{{- $labels := dict
  "app.kubernetes.io/name" .Chart.Name
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-")
}}
{{- merge $labels (.Values.commonLabels | default dict) | toJson }}
{{- end }}

{{- /* JSON: the annotations of every object. */}}
{{- define "va-guard.annotations" -}}
{{ .Values.commonAnnotations | default dict | toJson }}
{{- end }}

{{- /* JSON. A Deployment's selector cannot be edited, so these must never change. */}}
{{- define "va-guard.sweepSelector" -}}
{{ toJson (dict "app.kubernetes.io/name" "va-guard-sweep" "app.kubernetes.io/instance" .Release.Name) }}
{{- end }}
