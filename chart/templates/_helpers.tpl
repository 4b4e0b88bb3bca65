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
