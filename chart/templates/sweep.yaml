{{- $values := include "va-guard.values" . | fromJson }}
{{- if $values.sweep.enabled }}
{{- $sweep := $values.sweep }}
{{- $options := include "va-guard.options" . | fromJson }}
{{- $package := include "va-guard.package" . }}
{{- /* Where two of these have the same key, the earlier one wins. */}}
{{- $podLabels := merge (include "va-guard.sweepSelector" . | fromJson) $sweep.podLabels (include "va-guard.labels" . | fromJson) }}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $sweep.metricsPort) }}
{{- $podAnnotations := merge (dict "checksum/code" (sha256sum $package)) $sweep.podAnnotations $values.commonAnnotations $scrape }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: va-guard-sweep
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "va-guard.labels" . }}
  annotations: {{ include "va-guard.annotations" . }}
spec:
  replicas: 1
  selector:
    matchLabels: {{ include "va-guard.sweepSelector" . }}
  template:
    metadata:
      labels: {{ toJson $podLabels }}
      annotations: {{ toJson $podAnnotations }}
    spec:
      serviceAccountName: {{ quote $sweep.serviceAccount }}
      imagePullSecrets: {{ toJson $sweep.imagePullSecrets }}
      {{- with $sweep.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $sweep.nodeSelector }}
      {{- with $sweep.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      tolerations:
        # The sweep's own node may be the one that is lost. By default it would stay for 5 minutes.
        {{- range list "unreachable" "not-ready" }}
        - { key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 10 }
        {{- end }}
        {{- range $sweep.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: sweep
          image: {{ quote $sweep.image }}
          command: [python, -m, jupyterhub_va_guard, sweep]
          args:
            - --namespace={{ .Release.Namespace }}
            - --every={{ $sweep.everySeconds }}
            - --metrics-port={{ $sweep.metricsPort }}
            {{- if ne $values.mode "observe" }}
            - --apply
            {{- end }}
            {{- with $values.userNamespacePrefix }}
            - --user-namespace-prefix={{ . }}
            {{- end }}
            {{- range $options.exclusive_drivers }}
            - --exclusive-drivers={{ . }}
            {{- end }}
            {{- range $options.share_drivers }}
            - --share-drivers={{ . }}
            {{- end }}
            {{- range $options.force_drivers }}
            - --force-drivers={{ . }}
            {{- end }}
            {{- if hasKey $options "force_after" }}
            - {{ print "--force-after=" $options.force_after | quote }}
            {{- end }}
          env:
            - { name: PYTHONPATH, value: /opt/va-guard }
            - { name: PYTHONUNBUFFERED, value: "1" }
          volumeMounts:
            - { name: code, mountPath: /opt/va-guard, readOnly: true }
          ports:
            - { name: metrics, containerPort: {{ $sweep.metricsPort }} }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          # This waits for 5 minutes, because a restart loses what the sweep has seen of lost nodes.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            periodSeconds: 30
            failureThreshold: 10
          resources: {{ $sweep.resources | default dict | toJson }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: code
          configMap:
            name: va-guard
            items:
              {{- range $path, $_ := fromJson $package }}
              - { key: {{ include "va-guard.key" $path }}, path: {{ $path }} }
              {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: va-guard-sweep
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "va-guard.labels" . }}
  annotations: {{ include "va-guard.annotations" . }}
spec:
  podSelector:
    matchLabels: {{ include "va-guard.sweepSelector" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ $sweep.metricsPort }} }]
      {{- with $sweep.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
