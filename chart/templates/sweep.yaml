{{- if .Values.sweep.enabled }}
{{- $sweep := .Values.sweep }}
{{- if eq $sweep.serviceAccount .Values.serviceAccount }}
{{- fail "sweep.serviceAccount must differ from the hub's serviceAccount" }}
{{- end }}
{{- $options := include "va-guard.options" . | fromJson }}
{{- $package := include "va-guard.package" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: va-guard-sweep
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: 1
  selector:
    matchLabels: {{ include "va-guard.sweepLabels" . }}
  template:
    metadata:
      labels: {{ include "va-guard.sweepLabels" . }}
      annotations:
        checksum/code: {{ sha256sum $package | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote $sweep.metricsPort }}
    spec:
      serviceAccountName: {{ quote $sweep.serviceAccount }}
      imagePullSecrets: {{ toJson $sweep.imagePullSecrets }}
      {{- with $sweep.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $sweep.nodeSelector }}
      tolerations:
        # Its own node may be the lost one, which by default it would leave after 5 minutes.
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
            {{- if ne .Values.mode "observe" }}
            - --apply
            {{- end }}
            {{- with .Values.userNamespacePrefix }}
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
            - --force-after={{ $options.force_after }}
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
          # Patient, since a restart loses what the controller has seen of nodes that are gone.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            periodSeconds: 30
            failureThreshold: 10
          resources: {{ toJson $sweep.resources }}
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
spec:
  podSelector:
    matchLabels: {{ include "va-guard.sweepLabels" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ $sweep.metricsPort }} }]
      {{- with $sweep.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
