import json
import os
import re
import sys

import pytest

from testbed.processes import free_port, run


async def test_each_failure_is_one_clear_line(bed, tmp_path):
    plane = bed.control_plane
    namespace = await bed.new_namespace()
    powerless = plane.write_kubeconfig("powerless", await plane.token(namespace, "hub"))
    nobody_home = plane.write_kubeconfig("gone", "token", f"https://127.0.0.1:{free_port()}")
    (tmp_path / "broken").write_text("clusters: [")

    for arguments, code, text in [
        (["status", "--kubeconfig", tmp_path / "none"], 3, "there is no kubeconfig at"),
        (["status", "--kubeconfig", tmp_path / "broken"], 3, "cannot use"),
        (["status", "--context", "prod"], 3, "cannot use context 'prod'"),
        (["doctor", "--kubeconfig", nobody_home], 3, "cannot reach the cluster at"),
        (["sweep", "--kubeconfig", plane.write_kubeconfig("wrong", "x")], 3, "your credentials"),
        (["status", "-n", namespace, "--kubeconfig", powerless], 3, "missing right: "),
        (["explain", "ada", "-n", "nowhere"], 4, "there is no namespace nowhere"),
        (["sweep", "--every", "-5"], 2, "--every: must be a number of seconds"),
        (["rbac", "-n", "x' || true || '"], 2, "is not a Kubernetes name"),
        (["sweep", "--rate", "2m"], 2, "--rate: must be a number of repairs"),
        (["sweep", "--metrics-port", "1"], 2, "--metrics-port needs --every"),
        (["sweep", "-A"], 2, "one hub at a time"),
        (["-n", "jhub", "stauts"], 2, "did you mean status?"),
        (["explain", "a", "b", "c"], 2, "takes one target"),
        (["explain", "../..?x=%\033", "-n", namespace], 4, "va-guard: "),
        (["rbac", "-n", "jhub", "--sweep-account", "hub"], 2, "needs its own account"),
        (["doctor", "--sweep-account", "hub"], 2, "needs its own account"),
        (["rbac", "-n", "jhub", "--mode", "fix"], 2, "--mode: invalid choice"),
    ]:
        result = await plane.run("va-guard", *arguments, check=False)
        (line,) = result.stderr.splitlines()
        assert (result.returncode, result.stdout) == (code, "") and text in line, line


async def test_inside_a_pod_it_uses_the_service_account(bed, hub, arrange, tmp_path):
    (student,) = await arrange((None,))
    plane = bed.control_plane
    (tmp_path / "token").write_text(await plane.token(hub.namespace, "hub"))
    (tmp_path / "namespace").write_text(hub.namespace)
    # Only the kubelet can mount these files at their usual place.
    script = f"""
from kubernetes_asyncio.config import incluster_config as mounted
mounted.SERVICE_TOKEN_FILENAME = "{tmp_path}/token"
mounted.SERVICE_CERT_FILENAME = "{plane.folder}/certificates/apiserver.crt"
import jupyterhub_va_guard.__main__
"""
    env = plane.env | {
        "KUBECONFIG": str(tmp_path / "none"),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": plane.url.rpartition(":")[2],
    }

    result = await run([sys.executable, "-c", script, "status"], env)

    assert student.claim in result.stdout, result.stderr


async def test_it_picks_the_cluster_that_kubectl_picks(bed, tmp_path):
    plane = bed.control_plane

    def kubeconfig(name, url, current=True, user=None, cluster=None):
        text = plane.kubeconfig.read_text().replace(plane.url, url)
        config = json.loads(re.sub('"(testbed|admin)"', f'"{name}"', text))
        config["current-context"] = name if current else ""
        config["users"][0]["user"] |= user or {}
        config["clusters"][0]["cluster"] |= cluster or {}
        (tmp_path / name).write_text(json.dumps(config))
        return tmp_path / name

    async def with_files(files, *words):
        return await run(words, plane.env | {"KUBECONFIG": os.pathsep.join(map(str, files))})

    closed = f"127.0.0.1:{free_port()}"
    ours, other = kubeconfig("ours", plane.url), kubeconfig("other", f"https://{closed}")
    undecided = kubeconfig("undecided", f"https://{closed}", current=False)
    (tmp_path / "empty").touch()

    for files in ([ours, other], [other, ours], [tmp_path / "empty", undecided, ours, other]):
        chosen = (await with_files(files, "kubectl", "config", "current-context")).stdout.strip()
        result = await with_files(files, "va-guard", "doctor")
        expected = "(context ours)" if chosen == "ours" else f"cluster at https://{closed}"
        assert expected in result.stdout + result.stderr
    for key, file in {
        "as": kubeconfig("masked", plane.url, user={"as": "viewer"}),
        "proxy-url": kubeconfig("tunnel", plane.url, cluster={"proxy-url": f"socks5://{closed}"}),
    }.items():
        result = await with_files([file], "va-guard", "release", "ada", "--yes")
        assert result.returncode == 3 and f"does not support its `{key}:`" in result.stderr


@pytest.mark.smoke
async def test_commands_leave_the_clients_generated_code_unloaded_until_it_is_asked_for(bed):
    script = """
import sys
from jupyterhub_va_guard.cli.main import main
try:
    main()
finally:
    print("generated:", sum(".client.models." in x or ".client.api." in x for x in sys.modules))
    from kubernetes_asyncio.client import CoreV1Api, V1Pod
    print("still there:", CoreV1Api.__name__, V1Pod.__name__)
"""
    words = [sys.executable, "-c", script, "doctor", "-n", await bed.new_namespace()]

    result = await run(words, bed.control_plane.env)

    assert "Kubernetes v1." in result.stdout, result.stderr
    assert result.stdout.endswith("generated: 0\nstill there: CoreV1Api V1Pod\n")
