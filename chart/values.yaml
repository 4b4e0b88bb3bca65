# Install this chart in the hub's namespace. README.md has the hub's values that go with it.

# What the guard in the hub may do. The chart grants the hub only the rights of this mode.
#   observe: change nothing, and log what it would have done
#   pin:     start each server on the node that has its volume
#   repair:  also release volumes from lost nodes
# For production, choose pin and enable the sweep. The hub then has no cluster-wide write.
mode: repair

# Each of these takes CSI driver names, as a list or separated by commas.
# Drivers whose detach cuts a running machine off from the disk, beyond the built-in ones.
exclusiveDrivers: []
# Drivers of network filesystems, beyond the built-in ones.
shareDrivers: []
# Drivers whose volumes are released without proof. This can corrupt a volume.
forceDrivers: []
# How long a volume of forceDrivers must be stuck first, such as 90s or 5m. Empty means 2m.
forceAfter:

# How long a spawn waits for its volume before it fails with the cause, such as 90s or 5m.
# Empty means just under the hub's singleuser.startTimeout.
timeout:

# Whom users should tell when their files are stuck, as it fits after "please tell",
# such as: the help desk (help@uni.edu)
contact: ""

# The hub's service account.
serviceAccount: hub

# Only with enable_user_namespaces: the prefix of this hub's user namespaces, and of no others.
userNamespacePrefix: ""

# Whether the hub restarts itself when new code or options from this chart reach its pod.
# With false, run `kubectl rollout restart deploy/hub` after each upgrade and rollback.
restartHub: true

# Added to every object of this chart, and to the sweep's pod.
commonLabels: {}
commonAnnotations: {}

# The sweep is a Deployment that releases volumes under its own service account.
# In mode observe it only logs what it would do.
sweep:
  enabled: false
  serviceAccount: va-guard-sweep
  # Any image that a hub runs on. The guard's code comes from this chart.
  image: quay.io/jupyterhub/k8s-hub:4.4.0
  imagePullSecrets: []
  # Seconds between checks of every volume. The sweep also reacts to each change at once.
  everySeconds: 30
  metricsPort: 9090
  # NetworkPolicy peers that may reach the metrics. An empty list allows everyone.
  metricsFrom: []
  resources:
    requests: { cpu: 20m, memory: 128Mi }
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []

monitoring:
  # Create a PrometheusRule with the alerts, and a PodMonitor for the sweep.
  prometheusOperator: false
  # Labels for those two objects, if your Prometheus selects them by label.
  labels: {}
  # Create a ConfigMap with the dashboard, for Grafana's sidecar.
  dashboard: false
