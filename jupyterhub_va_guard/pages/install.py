"""Adds the page and the banners to a running hub. If that fails, only they are lost."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from jinja2 import ChoiceLoader, DictLoader, PrefixLoader
from jupyterhub import orm
from markupsafe import Markup
from sqlalchemy import event

from ..rules.for_admins import log_line
from .source import Source, Users

_ADDED_TO = ("home.html", "spawn.html", "not_running.html", "admin.html")
_tasks: set[asyncio.Task[None]] = set()


def install_pages(
    hub: Any, has_started: Callable[[], Awaitable[object]], source: Source | str
) -> None:
    """In place of a source, give the reason why the guard is off."""

    async def once_started() -> None:
        try:
            await has_started()
            if not isinstance(source, str):
                _let_the_recorder_see_users(hub, source)
            _add_pages(hub, source)
        except Exception as error:
            effect = "the hub has no page /hub/va-guard; all else works"
            hub.log.warning("%s", log_line("no-page", error=repr(error), effect=effect))

    _tasks.add(task := asyncio.create_task(once_started(), name="va-guard pages"))
    task.add_done_callback(_tasks.discard)


def _let_the_recorder_see_users(hub: Any, source: Source) -> None:
    source.recorder.existing_users = Users(hub.db).existing
    has_changes = source.parts.reports.ledger.has_changes
    event.listen(orm.User, "after_delete", lambda *_: has_changes.set())
    has_changes.set()


def _add_pages(hub: Any, source: Source | str) -> None:
    # Only now, so that a hub which has moved what these import costs no more than the page.
    from . import banners
    from .handlers import Data, Page
    from .render import template_text

    # Tornado's own way, since JupyterHub.extra_handlers is deprecated, and is read too early.
    application, prefix = hub.tornado_application, re.escape(hub.hub_prefix)
    routes = (("va-guard/?", Page), ("api/va-guard/?", Data))
    application.add_handlers(".*", [(prefix + url, to, {"source": source}) for url, to in routes])

    # Each of ours extends the site's template of that name, so a site's own look and its
    # announcement stay.
    ours = {name: template_text(f"hub-{name}") for name in _ADDED_TO}
    ours |= {
        f"va-guard/{name}": template_text(f"hub-{name}") for name in ("page.html", "link.html")
    }
    environment, users = application.settings["jinja2_env"], Users(hub.db)
    environment.globals.update(
        va_guard_for_student=partial(_banner, banners.for_student, source, users),
        va_guard_for_admin=partial(_banner, banners.for_admin, source, users),
    )
    sites = environment.loader
    environment.loader = ChoiceLoader(
        [DictLoader(ours), PrefixLoader({"va-guard-site": sites}), sites]
    )
    if environment.cache is not None:
        environment.cache.clear()


def _banner(make: Callable[..., Markup], source: Source | str, *arguments: object) -> Markup:
    """A fault of the guard's must not cost anyone the hub's home page."""
    if not isinstance(source, str):
        try:
            return make(source, *arguments)
        except Exception as error:
            source.parts.reports.fault("page", error)
    return Markup()
