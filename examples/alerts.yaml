# Prometheus alert rules. With the Prometheus operator, this is the `spec` of a PrometheusRule.
groups:
  - name: va-guard
    rules:
      - alert: VAGuardVolumeLeaked
        expr: increase(jupyterhub_va_guard_leaks_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A volume stayed attached after its server stopped, and is not safe to release.
          description: Run `va-guard status`, and `va-guard explain` for each stuck claim.
      - alert: VAGuardSpawnsHeld
        expr: jupyterhub_va_guard_held_spawns > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Spawns have been waiting for a volume for 3 minutes.
          description: Search the hub's log for `va-guard:` and run the command in that line.
      - alert: VAGuardSpawnFailed
        expr: increase(jupyterhub_va_guard_spawn_held_seconds_count{outcome="failed"}[30m]) > 0
        labels:
          severity: critical
        annotations:
          summary: A user could not start a server, after waiting for a volume.
          description: Run `va-guard status`, and `va-guard explain` for each stuck claim.
      - alert: VAGuardErrors
        # A bad option is counted once, perhaps before the first scrape, and lasts.
        expr: >-
          increase(jupyterhub_va_guard_errors_total[30m]) > 0
          or jupyterhub_va_guard_errors_total{stage="options"} > 0
        labels:
          severity: warning
        annotations:
          summary: The guard is failing, so spawns may be going ahead unguarded.
          description: Search the hub's log for `va-guard:`, and run `va-guard doctor`.
