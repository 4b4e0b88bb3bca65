{{- with .Values.sweep }}
{{- if .enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-sweep
  namespace: {{ quote $.Release.Namespace }}
spec:
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: va-guard-sweep
      app.kubernetes.io/instance: {{ quote $.Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: {{ quote $.Values.serviceAccount }}
      imagePullSecrets: {{ toJson .imagePullSecrets }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      containers:
        - name: sweep
          image: {{ required "sweep.image must name an image that has va-guard" .image | quote }}
          command: [va-guard, sweep]
          args:
            - --namespace={{ $.Release.Namespace }}
            - --every={{ .everySeconds }}
            - --force-after={{ .forceAfter }}
            {{- if eq $.Values.mode "repair" }}
            - --apply
            {{- end }}
            {{- with $.Values.userNamespacePrefix }}
            - --user-namespace-prefix={{ . }}
            {{- end }}
            {{- range .exclusiveDrivers }}
            - --exclusive-drivers={{ . }}
            {{- end }}
            {{- range .forceDrivers }}
            - --force-drivers={{ . }}
            {{- end }}
          resources: {{ toJson .resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
{{- end }}
{{- end }}
