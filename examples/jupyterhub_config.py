"""Guard a hub that uses KubeSpawner. Every `c.KubeSpawner.*` setting keeps working."""

c.JupyterHub.spawner_class = "va-guard"

# "observe" changes nothing and logs what the guard would do; "pin" never releases a volume.
c.VAGuard.mode = "repair"

# Where the guard has no proof, Kubernetes may free a volume by itself after 6 minutes.
c.KubeSpawner.start_timeout = 480
