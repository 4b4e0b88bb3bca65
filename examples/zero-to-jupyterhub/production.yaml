hub:
  config:
    JupyterHub:
      spawner_class: va-guard
    VAGuard:
      mode: repair
singleuser:
  # Where the guard has no proof, Kubernetes may free a volume by itself after 6 minutes.
  # The chart's default of 300 s gives up just before that.
  startTimeout: 480
