{{- $values := include "va-guard.values" . | fromJson }}
{{- $data := dict "options.json" (include "va-guard.options" .) }}
{{- $_ := set $data "va_guard_chart.py" (.Files.Get "files/va_guard_chart.py") }}
{{- range $path, $text := include "va-guard.package" . | fromJson }}
{{- $_ := set $data (include "va-guard.key" $path) $text }}
{{- end }}
{{- /* The revision covers all that the hub loads, which is what stands above, and nothing else. */}}
{{- $revision := toJson $data | sha256sum }}
{{- /* A hub restarts when this key names another revision than the one that it loaded. */}}
{{- $_ := set $data "revision" ($values.restartHub | ternary $revision "any") }}
{{- $release := dict
  "name" .Release.Name
  "revision" $revision
  "service_account" $values.serviceAccount
  "sweep_account" ($values.sweep.enabled | ternary $values.sweep.serviceAccount "")
  "user_namespace_prefix" $values.userNamespacePrefix
}}
{{- $_ := set $data "release.json" (toJson $release) }}
{{- /* A client-side apply would copy all the code into an annotation, which holds only 256 KiB. */}}
{{- $annotations := include "va-guard.annotations" . | fromJson }}
{{- $key := "argocd.argoproj.io/sync-options" }}
{{- $_ := set $annotations $key (list (get $annotations $key) "ServerSideApply=true" | compact | join ",") }}
# The code is in a ConfigMap because the hub may replace any Secret, and must not be able to
# change the code that the sweep runs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: va-guard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "va-guard.labels" . }}
  annotations: {{ toJson $annotations }}
data:
  {{- toYaml $data | nindent 2 }}
