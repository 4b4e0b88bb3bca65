{{- /* JSON: the options of c.VAGuard. The drivers' options may also stand under `sweep`. */}}
{{- define "va-guard.options" -}}
{{- $options := dict "mode" .Values.mode "exclusive_drivers" list "force_drivers" list }}
{{- range list .Values .Values.sweep }}
{{- $_ := set $options "exclusive_drivers" (concat $options.exclusive_drivers (.exclusiveDrivers | default list) | uniq) }}
{{- $_ := set $options "force_drivers" (concat $options.force_drivers (.forceDrivers | default list) | uniq) }}
{{- if not (kindIs "invalid" .forceAfter) }}
{{- $_ := set $options "force_after" .forceAfter }}
{{- end }}
{{- end }}
{{- with .Values.shareDrivers }}
{{- $_ := set $options "share_drivers" . }}
{{- end }}
{{- with .Values.contact }}
{{- $_ := set $options "contact" . }}
{{- end }}
{{- toJson $options }}
{{- end }}

{{- /* JSON: the files of the package by path, as pip would install them. */}}
{{- define "va-guard.package" -}}
{{- $files := dict }}
{{- range $path, $_ := .Files.Glob "jupyterhub_va_guard/**.{py,html,css,js}" }}
{{- $_ := set $files $path ($.Files.Get $path) }}
{{- end }}
{{- if not $files }}
{{- fail "this copy of the chart has lost its link to the code; use the chart of a release" }}
{{- end }}
{{- $info := "jupyterhub_va_guard.dist-info" }}
{{- $_ := set $files (print $info "/METADATA") (printf "Metadata-Version: 2.1\nName: jupyterhub-va-guard\nVersion: %s\n" .Chart.AppVersion) }}
{{- $_ := set $files (print $info "/entry_points.txt") "[jupyterhub.spawners]\nva-guard = jupyterhub_va_guard:VAGuardSpawner\n" }}
{{- toJson $files }}
{{- end }}

{{- /* A ConfigMap's keys cannot hold a slash. files/va_guard_chart.py undoes this. */}}
{{- define "va-guard.key" -}}
{{ replace "/" "--" . }}
{{- end }}

{{- define "va-guard.sweepLabels" -}}
{{ toJson (dict "app.kubernetes.io/name" "va-guard-sweep" "app.kubernetes.io/instance" .Release.Name) }}
{{- end }}
