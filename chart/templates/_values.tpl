{{- /*
JSON: the values, checked and in one spelling. Every template reads them from here.

`helm upgrade --reuse-values` leaves out the defaults of values that are new since the last
release, so they are filled in from a copy of values.yaml.
*/}}
{{- define "va-guard.values" -}}
{{- $generated := .Files.Get "files/generated.json" | fromJson }}
{{- $defaults := $generated.defaults }}
{{- $values := deepCopy .Values }}
{{- $_ := set $values "mode" (.Values.mode | default "" | lower) }}
{{- if not (has $values.mode (list "observe" "pin" "repair")) }}
{{- fail (printf "mode must be observe, pin or repair, not %q" (.Values.mode | default "")) }}
{{- end }}
{{- include "va-guard.fillIn" (list $values $defaults) }}
{{- /* Helm removes a value that is set to null, which is how an admin turns the requests off. */}}
{{- include "va-guard.fillIn" (list $values.sweep (omit $defaults.sweep "resources")) }}
{{- include "va-guard.fillIn" (list $values.monitoring $defaults.monitoring) }}
{{- include "va-guard.refuseRemovedValues" $values }}
{{- range $name := list "exclusiveDrivers" "shareDrivers" "forceDrivers" }}
{{- include "va-guard.parseDrivers" (list $values $name) }}
{{- end }}
{{- range $name := list "forceAfter" "timeout" }}
{{- include "va-guard.checkTime" (list $values $name) }}
{{- end }}
{{- range $values.exclusiveDrivers }}
{{- if regexMatch $generated.driversThatNeverFence . }}
{{- fail (printf "exclusiveDrivers cannot hold %s, because its detach does not cut a running machine off from the disk. Remove it. If you accept the risk of a corrupt volume, put it in forceDrivers" .) }}
{{- end }}
{{- end }}
{{- range $values.shareDrivers }}
{{- if regexMatch $generated.driversOfBlockDevices . }}
{{- fail (printf "shareDrivers cannot hold %s, because it serves block devices, and a block device that two nodes mount is corrupted. Remove it" .) }}
{{- end }}
{{- end }}
{{- if and $values.sweep.enabled (eq $values.sweep.serviceAccount $values.serviceAccount) }}
{{- fail "sweep.serviceAccount must differ from the hub's serviceAccount" }}
{{- end }}
{{- toJson $values }}
{{- end }}

{{- /* Takes a dict and its defaults. An empty value gets the default, and false and 0 stay. */}}
{{- define "va-guard.fillIn" -}}
{{- $values := first . }}
{{- range $name, $default := last . }}
{{- if has (get $values $name | toJson) (list "null" `""`) }}
{{- $_ := set $values $name $default }}
{{- end }}
{{- end }}
{{- end }}

{{- /* `--reuse-values` also passes on the defaults of removed values, so those are let through. */}}
{{- define "va-guard.refuseRemovedValues" -}}
{{- range $name, $oldDefault := dict "exclusiveDrivers" "[]" "forceDrivers" "[]" "forceAfter" "120" }}
{{- if not (has (get $.sweep $name | toJson) (list "null" `""` $oldDefault)) }}
{{- fail (printf "sweep.%s has been removed. Move it to the top level, as %s, where it applies to both the hub and the sweep" $name $name) }}
{{- end }}
{{- end }}
{{- if .confineNodeEdits }}
{{- fail "confineNodeEdits has been removed, because the hub's edits of nodes are always confined now. Delete it from your values" }}
{{- end }}
{{- end }}

{{- /* Takes the values and a name. Accepts what parse_drivers in rules/values.py does. */}}
{{- define "va-guard.parseDrivers" -}}
{{- $values := first . }}
{{- $name := last . }}
{{- $drivers := regexFindAll `[^,\s]+` (get $values $name | join " ") -1 | default list | uniq }}
{{- range $drivers }}
{{- if not (regexMatch `^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$` .) }}
{{- fail (printf "%s must hold CSI driver names as `kubectl get csidrivers` shows them, not %q" $name .) }}
{{- end }}
{{- end }}
{{- $_ := set $values $name $drivers }}
{{- end }}

{{- /* Takes the values and a name. Accepts what parse_seconds in rules/values.py does. */}}
{{- define "va-guard.checkTime" -}}
{{- $time := get (first .) (last .) }}
{{- $number := `(\d+\.?\d*|\.\d+)` }}
{{- $unit := `(ms|s|m|h|d)(ec(ond)?s?|in(ute)?s?|(ou)?rs?|ays?)?` }}
{{- $pattern := printf `^(%s(e[+-]?\d\d?)?|(%s *%s *)+)$` $number $number $unit }}
{{- if and (kindIs "string" $time) (not (regexMatch $pattern (toString $time | trim | lower))) }}
{{- fail (printf "%s must be a number of seconds, or a time such as 90s or 2m, not %q" (last .) $time) }}
{{- end }}
{{- end }}

{{- /* JSON: the options of c.VAGuard that the values set. */}}
{{- define "va-guard.options" -}}
{{- $values := include "va-guard.values" . | fromJson }}
{{- $options := dict }}
{{- range $name := list "mode" "exclusiveDrivers" "shareDrivers" "forceDrivers" "forceAfter" "timeout" "contact" }}
{{- if not (has (get $values $name | toJson) (list "null" `""` "[]")) }}
{{- $_ := set $options (snakecase $name) (get $values $name) }}
{{- end }}
{{- end }}
{{- toJson $options }}
{{- end }}
