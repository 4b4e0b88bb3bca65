"""Finds the cluster as kubectl does, where the Kubernetes client would find another."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import incluster_config

from ..kube.api import Json
from .names import suggestion
from .terminal import Exit, Failure

_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")


@dataclass(frozen=True)
class Context:
    name: str | None
    """None for a pod's service account."""
    namespace: str


async def load(configuration: Configuration, file: str | None, context: str | None) -> Context:
    """Fills in `configuration`. Raises Failure."""
    files = file or os.environ.get("KUBECONFIG") or "~/.kube/config"
    named = (Path(name).expanduser() for name in files.split(os.pathsep))
    paths = [path for path in named if path.is_file()]
    in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (paths or file or context)
    if not paths and not in_a_pod:
        raise Failure(Exit.NO_ACCESS, f"no cluster: there is no kubeconfig at {files}")
    try:
        if in_a_pod:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call, unused-ignore]
            token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
            return Context(None, token.with_name("namespace").read_text().strip())
        return await _load_files(configuration, paths, context)
    except Exception as error:  # the loader lets the errors of YAML, files and plugins through
        source = "the pod's service account" if in_a_pod else files
        what = f"context {context!r} of {source}" if context else source
        raise Failure(Exit.NO_ACCESS, f"cannot use {what}: {error}") from None


async def _load_files(configuration: Configuration, paths: list[Path], name: str | None) -> Context:
    # kubectl passes over empty files, and the first to set anything wins. The client fails on
    # the former, and takes the last current-context.
    documents = {str(path): data for path in paths if (data := yaml.safe_load(path.read_text()))}

    def section(kind: str) -> dict[str, Json]:
        entries = [entry for data in documents.values() for entry in data.get(f"{kind}s") or ()]
        return {entry["name"]: entry.get(kind) or {} for entry in reversed(entries)}

    current = (data.get("current-context") for data in documents.values())
    if not (name := name or next(filter(None, current), None)):
        raise ValueError("it has no current context; give --context")
    contexts = section("context")
    if name not in contexts:
        raise ValueError(f"there is no context {name!r}{suggestion(name, contexts)}")
    context, files = contexts[name], os.pathsep.join(documents)
    _refuse_what_is_ignored(section("user").get(context.get("user", ""), {}))
    await config.load_kube_config(files, name, configuration, persist_config=False)
    proxy = section("cluster")[context["cluster"]].get("proxy-url")
    if proxy and (configuration.proxy != proxy or not proxy.startswith("http")):
        raise ValueError("va-guard does not support its `proxy-url:`; use `kubectl proxy`")
    return Context(name, context.get("namespace") or "default")


def _refuse_what_is_ignored(user: Json) -> None:
    """The client would go on under another identity than kubectl's."""
    for key in filter(user.get, _IMPERSONATION):
        raise ValueError(f"va-guard does not support its `{key}:`; use a context without it")
    if (provider := (user.get("auth-provider") or {}).get("name")) not in (None, "gcp", "oidc"):
        raise ValueError(f"va-guard does not support its `auth-provider:` {provider}; use `exec:`")
