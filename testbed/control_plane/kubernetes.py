"""Real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import json
import secrets

import aiohttp
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from testbed.processes import Process, free_port, run

from . import programs
from .client import Client, path

_CONTROLLERS = (
    "attachdetach,persistentvolume-binder,nodelifecycle,taint-eviction-controller,podgc,"
    "garbagecollector,pvc-protection,pv-protection,ephemeral-volume"
)
_LESS_GC = {"GOGC": "250"}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Request", "userGroups": ["system:serviceaccounts"], "verbs": ["patch"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        {"level": "None"},
    ],
}


class ControlPlane:
    def __init__(self, folder, stack, address):
        self.folder, self._stack, self._address = folder, stack, address
        self.url = f"https://{address}:{free_port()}"
        self._audit, self._audit_offset = [], 0
        self._token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        self.env = programs.environment(self.kubeconfig)
        self.client = Client(self.url, self._token)
        stack.push_async_callback(self.client.session.close)

    async def start(self, default_timers, lease_seconds):
        await programs.fetch()
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._launch(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._write_credentials()
        api_server = self._launch(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={self._address}",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            # As in real clusters. Node also keeps the PV informer alive for admission policies.
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=testbed",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=100000",
        )
        await api_server.until_ready(self._is_ready)
        common = [
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]
        quick = [
            "--attach-detach-reconcile-sync-period=5s",
            "--pvclaimbinder-sync-period=3s",
            f"--node-monitor-grace-period={lease_seconds + 10}s",
        ]
        self.controller_manager = self._launch(
            "kube-controller-manager",
            *common,
            f"--controllers={_CONTROLLERS}",
            "--node-monitor-period=1s",
            *([] if default_timers else quick),
        )
        self.scheduler = self._launch("kube-scheduler", *common)

    def write_kubeconfig(self, name, token, url=None, namespace="default"):
        cluster = {"server": url or self.url, "insecure-skip-tls-verify": True}
        context = {"cluster": "testbed", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": context}],
            "current-context": "testbed",
        }
        file = self.folder / f"{name}.kubeconfig"
        file.write_text(json.dumps(config))
        return file

    async def token(self, namespace, account):
        url = path("serviceaccounts", f"{account}/token", namespace)
        answer = await self.client.request("POST", url, {"spec": {"expirationSeconds": 86400}})
        return answer["status"]["token"]

    async def run(self, *command, stdin="", check=True):
        """Run kubectl, helm or va-guard as the cluster's admin."""
        if command[0] == "kubectl":
            command = ("kubectl", f"--cache-dir={self.folder}/kubectl", *command[1:])
        result = await run(command, self.env, stdin)
        assert result.returncode == 0 or not check, f"{command}: {result.stderr}"
        return result

    def audit_position(self):
        return len(self.audit())

    def audit(self, since=0):
        """The requests of service accounts, as the API server logged them."""
        with (self.folder / "audit.log").open("rb") as log:
            log.seek(self._audit_offset)
            lines = [line for line in log if line.endswith(b"\n")]
        self._audit_offset += sum(map(len, lines))
        for entry in map(json.loads, lines):
            # A watch is logged when it starts and again when it ends.
            if (entry["verb"] == "watch") == (entry["stage"] == "ResponseStarted"):
                self._audit.append({"objectRef": {"resource": entry["requestURI"]}} | entry)
        return self._audit[since:]

    def _launch(self, program, *arguments):
        process = Process(
            [programs.BIN / program, *arguments],
            self.folder / f"{program}.log",
            self.env | _LESS_GC,
        )
        self._stack.callback(process.kill)
        return process

    def _write_credentials(self):
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (self.folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))

    async def _is_ready(self):
        try:
            async with self.client.session.get("/readyz") as response:
                return response.ok and await self.client.get("namespaces", "kube-node-lease")
        except aiohttp.ClientError:
            return False
