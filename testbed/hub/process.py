"""A real JupyterHub behind configurable-http-proxy, driven through its REST API."""

import asyncio
import json
import secrets
import sqlite3
import sys
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from time import monotonic
from urllib.parse import quote

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from testbed.control_plane import programs
from testbed.processes import PATIENCE, Process, free_port, is_listening, until

from .fork_server import ForkedHub

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/testbed/server:1"
PLAIN = ""
SPAWNER = (ROOT / "examples/jupyterhub_config.py").read_text()
HOOKS = (ROOT / "examples/jupyterhub_config_hooks.py").read_text()
SCHOOL = """
c.JupyterHub.load_roles[0]["users"] = ["admin"]
c.JupyterHub.load_groups = {"class": {"users": []}}
of_the_class = [f"{s}!group=class" for s in ("list:users", "admin:servers", "access:servers")]
c.JupyterHub.load_roles += [
    {"name": "teacher", "users": ["teacher"], "scopes": ["admin-ui", *of_the_class]}
]
"""
"""Config for the users `admin` and `teacher`, whose role covers the group `class` alone."""
_PASSING_TASKS = ("GuardedSpawn.", "SpawnerOverrides.", "KubeSpawner.")


class Spawn:
    """What one open spawn page sees. Await it for the end."""

    def __init__(self, hub, url, began):
        self.events, self.succeeded, self.seconds = [], None, None
        self._began = began
        self._task = asyncio.create_task(self._listen(hub, url))

    def __await__(self):
        return self._task.__await__()

    @property
    def messages(self):
        return [event["message"] for event in self.events]

    @property
    def guard_messages(self):
        """Each once, in order. KubeSpawner's and the hub's own come with a percentage."""
        ours = (e["message"] for e in self.events if "progress" not in e)
        return list(dict.fromkeys(text for text in ours if "Please be patient" not in text))

    @property
    def failure(self):
        return self.messages[-1] if self.succeeded is False else None

    async def until_it_says(self, text, timeout=PATIENCE):
        def has_said_it():
            said = any(text in message for message in self.messages)
            assert said or not self._task.done(), f"it never said {text!r}: {self.messages}"
            return said

        await until(has_said_it, f"the spawn page to say {text!r}", timeout)

    async def _listen(self, hub, url):
        async with hub.session.get(f"{url}/progress") as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    self.events.append(json.loads(line[5:]) | {"at": monotonic() - self._began})
        self.seconds = monotonic() - self._began
        self.succeeded = bool(self.events and self.events[-1].get("ready"))
        return self


class Hub:
    def __init__(self, bed, namespace, config, kubeconfig, python=None):
        self.namespace, self.kubeconfig = namespace, kubeconfig
        self.folder = bed.folder / f"hub-{namespace}"
        self.proxy = None
        """The ApiProxy between this hub and the API server, if it has one."""
        self.stack = AsyncExitStack()
        self._bed, self._python = bed, python
        self._servers, self._servers_read_at = set(), 0
        self._settings = {
            **{f"{name}_port": free_port() for name in ("public", "hub", "proxy", "probe")},
            "server_port": bed.server_port,
            "namespace": namespace,
            "image": IMAGE,
            "token": secrets.token_hex(16),
        }
        self.url = f"http://127.0.0.1:{self._settings['public_port']}"
        self.folder.mkdir()
        self.configure(config)

    def configure(self, config):
        """Takes effect when the hub next starts."""
        base = (ROOT / "testbed/hub/config.py").read_text()
        (self.folder / "jupyterhub_config.py").write_text(f"{base}\n{config}\n")

    async def start(self, own_proxy=False):
        """With `own_proxy` the hub starts the proxy itself, as `internal_ssl` needs."""
        settings = self._settings
        # Only the probe is borrowed from the checkout, so that the guard is the installed one.
        (self.folder / "path").mkdir()
        (self.folder / "path/testbed").symlink_to(ROOT / "testbed")
        # jsonschema does without this optional grammar, which is half of the hub's start-up time.
        (self.folder / "path/rfc3987_syntax.py").write_text("raise ImportError")
        env = programs.environment(self.kubeconfig) | {
            "TESTBED_HUB": json.dumps(settings),
            "CONFIGPROXY_AUTH_TOKEN": settings["token"],
            "PYTHONPATH": str(self.folder / "path"),
        }
        proxy = [
            programs.BIN / "configurable-http-proxy",
            *("--ip", "127.0.0.1", "--port", settings["public_port"]),
            *("--api-ip", "127.0.0.1", "--api-port", settings["proxy_port"]),
            *("--log-level", "error"),
        ]
        if not own_proxy:
            process = Process(proxy, self.folder / "proxy.log", env)
            self.stack.callback(process.kill)
            await process.until_ready(lambda: is_listening(settings["proxy_port"]))
        log = self.folder / "hub.log"
        if self._bed.fork_server and not self._python:
            self.process = ForkedHub(self._bed.fork_server, log, env)
        else:
            self.process = Process([self._python or sys.executable, "-m", "jupyterhub"], log, env)
        self.stack.callback(self.process.kill)
        self.session = await self.stack.enter_async_context(
            aiohttp.ClientSession(
                # Straight to the hub where that is possible, which spares the proxy's CPU time.
                self.url if own_proxy else f"http://127.0.0.1:{settings['hub_port']}",
                headers={"Authorization": f"token {settings['token']}"},
                connector=aiohttp.TCPConnector(limit=0, force_close=True),
                timeout=aiohttp.ClientTimeout(),
            )
        )
        await self.process.until_ready(self._is_ready)

    async def restart(self, while_down=None):
        self.process.kill()
        if while_down:
            await while_down()
        self.process.start()
        await self.process.until_ready(self._is_ready)

    async def shut_down(self):
        """In order, as on a SIGTERM."""
        await self.api("POST", "/shutdown", {"servers": False, "proxy": False})
        await until(lambda: not self.process.is_running, "the hub to stop")

    async def _is_ready(self):
        try:
            async with self.session.get("/hub/api/user") as response:
                return response.status == 200 and "is now running" in self.log_of_this_run
        except aiohttp.ClientError:
            return False

    async def api(self, method, path, body=None):
        async with self.session.request(method, f"/hub/api{path}", json=body) as response:
            text = await response.text()
            return response.status, json.loads(text) if text.startswith(("{", "[")) else text

    @asynccontextmanager
    async def logged_in(self, user):
        """A session with that user's cookies."""
        jar = aiohttp.CookieJar(unsafe=True)  # which takes cookies from an IP address
        async with aiohttp.ClientSession(self.url, cookie_jar=jar) as session:
            async with session.get("/hub/login") as response:
                form = {"username": user, "password": "x", "_xsrf": response.cookies["_xsrf"].value}
            async with session.post("/hub/login", data=form, allow_redirects=False) as response:
                assert response.status == 302, await response.text()
            yield session

    async def page_of(self, user, path):
        """The HTML of /hub/PATH."""
        async with self.logged_in(user) as session, session.get(f"/hub/{path}") as response:
            assert response.status == 200, await response.text()
            return await response.text()

    async def add_users(self, *names):
        status, answer = await self.api("POST", "/users", {"usernames": names})
        assert status == 201, answer

    async def server(self, user, server=""):
        """The hub's record of a server that is running, starting or stopping; else None."""
        status, model = await self.api("GET", f"/users/{quote(user)}")
        assert status == 200, model
        return model["servers"].get(server)

    async def begin_spawn(self, user, server="", options=None, **traits):
        began, path = monotonic(), server_path(user, server)
        status, answer = await self.api("POST", path, {"traits": traits, **(options or {})})
        assert status in (201, 202), answer
        return Spawn(self, f"/hub/api{path}", began)

    def open_spawn_page(self, user, server=""):
        return Spawn(self, f"/hub/api{server_path(user, server)}", monotonic())

    async def stop_server(self, user, server="", timeout=PATIENCE):
        """Also cancels a spawn."""

        async def is_at_rest():
            return not (await self.server(user, server) or {}).get("pending")

        async def has_stopped():
            # The database is asked first, since a crowd that polls the API would stall the hub.
            return not self._has_a_server(user, server) and await self.server(user, server) is None

        status, answer = await self.api("DELETE", server_path(user, server))
        if status == 500:
            # Any hub refuses to stop a server that it is busy with: one that it is probing after
            # a restart, that its poll has just found gone, or whose cancel took over a second.
            await until(is_at_rest, f"the hub to be done with {user}'s server", timeout)
            status, answer = await self.api("DELETE", server_path(user, server))
        assert status in (202, 204), answer
        await until(has_stopped, f"{user}'s server to stop", timeout)

    def saved_state(self, user):
        return json.loads(self._spawners("s.state", "u.name = ?", user)[0][0])

    def _has_a_server(self, user, server):
        if monotonic() - self._servers_read_at > 0.1:
            self._servers = set(self._spawners("u.name, s.name", "s.server_id is not null"))
            self._servers_read_at = monotonic()
        return (user, server) in self._servers

    def _spawners(self, columns, condition, *values):
        query = f"select {columns} from spawners s join users u on u.id = s.user_id where "
        with closing(sqlite3.connect(self.folder / "jupyterhub.sqlite")) as database:
            return database.execute(query + condition, values).fetchall()

    @property
    def log(self):
        return self.process.log.read_text()

    @property
    def log_of_this_run(self):
        return self.log.rpartition("Running JupyterHub version")[2]

    def guard_lines(self, containing=""):
        lines = self.log.splitlines()
        return [line for line in lines if "] va-guard: " in line and containing in line]

    async def until_it_logs(self, *parts, timeout=PATIENCE):
        def line():
            return next((x for x in self.guard_lines() if all(p in x for p in parts)), None)

        return await until(line, f"the guard to log {parts}", timeout)

    async def metrics_text(self):
        async with self.session.get("/hub/metrics") as response:
            return await response.text()

    async def metric(self, name, **labels):
        """The sum of the guard's samples of that name that have those labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(await self.metrics_text())
            for sample in family.samples
            if sample.name == f"jupyterhub_va_guard_{name}"
            and labels.items() <= sample.labels.items()
        )

    async def probe(self, command=""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._settings["probe_port"])
        writer.write(f"{command}\n".encode())
        with closing(writer):
            return json.loads(await reader.read())

    async def passing_tasks(self):
        """Those of spawns. The controller's last as long as the hub."""
        return [name for name in (await self.probe())["tasks"] if name.startswith(_PASSING_TASKS)]

    async def until_idle(self, timeout=PATIENCE):
        async def is_idle():
            return not await self.passing_tasks()

        await until(is_idle, "the guard's tasks to end", timeout)

    def requests(self, since=0, guard_only=False):
        """This hub's entries in the API server's audit log, but for its Lease and its record."""
        return [
            entry
            for entry in self._audit(since)
            if (entry.get("userAgent") == "va-guard" or not guard_only)
            and entry["objectRef"].get("name") != "va-guard-hub"
            and entry["objectRef"]["resource"] != "configmaps"
        ]

    def record_requests(self, since=0):
        """The verb of each request about the record."""
        about_it = (e for e in self._audit(since) if e["objectRef"]["resource"] == "configmaps")
        return [entry["verb"] for entry in about_it]

    def _audit(self, since):
        account = f"system:serviceaccount:{self.namespace}:hub"
        return [e for e in self._bed.control_plane.audit(since) if e["user"]["username"] == account]

    async def history(self, *arguments):
        """What `va-guard history -o json` gives the cluster's admin."""
        words = ["va-guard", "history", "--namespace", self.namespace, "-o", "json", *arguments]
        return json.loads((await self._bed.control_plane.run(*words)).stdout)

    async def until_recorded(self, fits, what):
        """`fits` is given the record's entries. Returns `history`'s answer."""

        async def is_so():
            # The command takes a second of CPU time, so it runs only when there is news.
            stored = await self._bed.client.list("configmaps", self.namespace)
            if (versions := [each["metadata"]["resourceVersion"] for each in stored]) != seen:
                seen[:] = versions
                return fits((answer := await self.history())["items"]) and answer

        seen = []
        return await until(is_so, f"the record to have {what}")

    async def until_watching(self):
        """Until the guard has read the cluster."""
        await until(lambda: self.metric("up"), "the guard's watches")

    def guard_writes(self, since=0):
        """(verb, resource) of every change that the guard asked for."""
        return [
            (entry["verb"], entry["objectRef"]["resource"])
            for entry in self.requests(since, guard_only=True)
            if entry["verb"] not in ("get", "list", "watch")
            and not entry["objectRef"]["resource"].endswith("reviews")
            and not _only_labels(entry)
        ]


def _only_labels(entry):
    """Or is the first try, by which the guard learns that a policy wants its label."""
    patch = entry.get("requestObject", {})
    is_asked_for_a_label = "va-guard/" in entry["responseStatus"].get("message", "")
    is_label = patch.keys() == {"metadata"} and "finalizers" not in patch["metadata"]
    return is_label or is_asked_for_a_label


def server_path(user, server):
    return f"/users/{quote(user)}/" + (f"servers/{quote(server)}" if server else "server")
