"""The test hub's settings: the chart's, where they matter to the guard."""

import json
import os

from jupyterhub import orm

from testbed.hub import probe as hub_probe

bed = json.loads(os.environ["TESTBED_HUB"])

c.JupyterHub.bind_url = f"http://127.0.0.1:{bed['public_port']}"
c.JupyterHub.hub_ip = "127.0.0.1"
c.JupyterHub.hub_port = bed["hub_port"]
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = f"http://127.0.0.1:{bed['proxy_port']}"
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allow_all = True
c.JupyterHub.services = [{"name": "testbed", "api_token": bed["token"]}]
# This makes the token as cheap to check as one that the hub made, which is what real clients have.
orm.APIToken.rounds = 1
c.JupyterHub.load_roles = [{"name": "admin", "services": ["testbed"]}]

c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.JupyterHub.allow_named_servers = True
c.JupyterHub.cleanup_servers = False
c.JupyterHub.concurrent_spawn_limit = 64
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.Spawner.consecutive_failure_limit = 5
# It wakes every idle hub twenty times a second.
c.PeriodicMetricsCollector.event_loop_interval_enabled = False

c.KubeSpawner.namespace = bed["namespace"]
c.KubeSpawner.image = bed["image"]
c.KubeSpawner.start_timeout = 300
c.KubeSpawner.port = bed["server_port"]
c.KubeSpawner.cpu_guarantee = 0.05
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_class = "testbed"
c.KubeSpawner.storage_capacity = "1Gi"
c.KubeSpawner.pvc_name_template = "claim-{username}"
c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]


def set_traits(spawner, options):
    """Lets one hub serve many tests: each spawn request can set its own traits."""
    for name, value in options.get("traits", {}).items():
        setattr(spawner, name, value)


c.Spawner.apply_user_options = set_traits
hub_probe.start(bed["probe_port"])
