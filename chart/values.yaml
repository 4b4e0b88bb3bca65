# Install this chart in the hub's namespace. docs/install.md has the hub's values that go with it.

# The hub's mode, and so its rights: observe, pin or repair.
# For production, choose pin and enable the sweep: the hub then has no cluster-wide write.
mode: repair

# The options of both the hub and the sweep, as in docs/reference.md.
exclusiveDrivers: []
shareDrivers: []
forceDrivers: []
forceAfter:

# Whom users should tell when their files are stuck, as it fits after "please tell",
# such as: the help desk (help@uni.edu)
contact: ""

# The hub's service account.
serviceAccount: hub

# With enable_user_namespaces: how all of this hub's user namespaces, and no others, begin.
userNamespacePrefix: ""

# The hub restarts itself once a new version of the code or the options reaches its pod.
# With false, run `kubectl rollout restart deploy/hub` after each upgrade and rollback.
restartHub: true

# The controller apart, under an account of its own. In mode observe it is a dry run.
sweep:
  enabled: false
  serviceAccount: va-guard-sweep
  # Any image that a hub runs on. The code comes from this chart.
  image: quay.io/jupyterhub/k8s-hub:4.4.0
  imagePullSecrets: []
  # Between full passes. It acts on each change at once.
  everySeconds: 30
  metricsPort: 9090
  # NetworkPolicy peers that may reach the metrics. With none, all may.
  metricsFrom: []
  resources:
    requests: { cpu: 20m, memory: 128Mi }
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

monitoring:
  # A PrometheusRule with the alerts, and a PodMonitor for the sweep.
  prometheusOperator: false
  # For those two, if your Prometheus selects by label.
  labels: {}
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
