{{- $values := include "va-guard.values" . | fromJson }}
{{- if $values.monitoring.prometheusOperator }}
{{- $labels := merge $values.monitoring.labels (include "va-guard.labels" . | fromJson) }}
{{- $here := printf "namespace=%q" .Release.Namespace }}
{{- $groups := (.Files.Get "files/alerts.yaml" | replace `namespace=~".*"` $here | fromYaml).groups }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: va-guard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {{ include "va-guard.annotations" . }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
    {{- if $values.sweep.enabled }}
    - name: va-guard-sweep
      rules:
        - alert: VAGuardSweepAbsent
          expr: >-
            absent(jupyterhub_va_guard_up{ {{- $here -}} }
            unless ignoring (mode) jupyterhub_running_servers{ {{- $here -}} })
          for: 5m
          labels:
            severity: warning
            namespace: {{ quote .Release.Namespace }}
          annotations:
            summary: The sweep is not running, or Prometheus does not scrape it.
            description: Run `va-guard doctor`, and look at the Deployment va-guard-sweep.
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: va-guard-sweep
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {{ include "va-guard.annotations" . }}
spec:
  selector:
    matchLabels: {{ include "va-guard.sweepSelector" . }}
  podMetricsEndpoints:
    - port: metrics
    {{- end }}
{{- end }}
{{- if $values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: va-guard-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") (include "va-guard.labels" . | fromJson) | toJson }}
  annotations: {{ include "va-guard.annotations" . }}
data:
  va-guard.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
