# Prometheus alert rules. The chart narrows each selector to the hub's namespace; do the same
# if you load this file yourself and also scrape hubs that are meant to have no guard.
groups:
  - name: va-guard
    rules:
      - alert: VAGuardAbsent
        expr: >-
          (jupyterhub_running_servers{namespace=~".*"}
          unless ignoring (mode) jupyterhub_va_guard_up{namespace=~".*"})
          or absent(jupyterhub_running_servers{namespace=~".*"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The hub does not have the guard's code, or Prometheus does not scrape the hub.
          description: Run `va-guard doctor`, and check the hub's values and Prometheus's targets.
      - alert: VAGuardOff
        expr: max without (mode) (jupyterhub_va_guard_up{namespace=~".*"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The guard is off, or cannot read the cluster.
          description: >-
            Run `va-guard doctor`, and search the log for `va-guard:`. With no such line, other
            config has replaced spawner_class.
      - alert: VAGuardVolumesStuck
        # The hub and the sweep count the same volumes.
        expr: max by (namespace, reason) (jupyterhub_va_guard_stuck_volumes{namespace=~".*"}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Volumes are stuck, and the guard cannot prove that a release is safe.
          description: Run `va-guard status`. Then run `va-guard explain` on the node or user that it lists first.
      - alert: VAGuardSpawnsHeld
        expr: jupyterhub_va_guard_held_spawns{namespace=~".*"} > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Spawns have been waiting for a volume for 3 minutes.
          description: Run `va-guard status`. Then run `va-guard explain` on a user who is waiting.
      - alert: VAGuardSpawnFailed
        expr: >-
          increase(jupyterhub_va_guard_troubled_spawns_total{namespace=~".*", outcome="failed"}[30m])
          > 0
        labels:
          severity: critical
        annotations:
          summary: A user could not start a server, because of a volume.
          description: Run `va-guard history --since 1h`, and `va-guard explain` for the user that it names.
      - alert: VAGuardErrors
        expr: increase(jupyterhub_va_guard_errors_total{namespace=~".*"}[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The guard has errors, so servers may be starting without its help.
          description: Search the log for `va-guard:`, and run `va-guard doctor`.
