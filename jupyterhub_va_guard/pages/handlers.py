"""/hub/va-guard and /hub/api/va-guard. They answer GET alone."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from jupyterhub.apihandlers.base import APIHandler
from jupyterhub.handlers.base import BaseHandler
from markupsafe import Markup
from tornado import web

from . import health, scopes
from .health import Health
from .past import Past, past
from .present import troubles
from .render import render
from .rows import Row, rows
from .source import Source, Users

_DEFAULT_LIMIT = 50
_MOST = 1000


@dataclass(frozen=True)
class View:
    """All that one reader may see."""

    health: Health
    now: list[Row] | None = None
    """None while the guard cannot tell."""
    past: Past | None = None
    covers_everyone: bool = True

    def as_json(self, offset: int, limit: int) -> dict[str, Any]:
        return {
            "guard": self.health.as_json(),
            "now": None if self.now is None else [row.as_json() for row in self.now],
            "history": self.past and self.past.as_json(offset, limit),
        }

    def as_html(self, search: str, offset: int) -> Markup:
        return render("view.html", view=self, search=search, offset=offset, limit=_DEFAULT_LIMIT)


def view_of(source: Source | str, users: Users, parsed_scopes: Any, search: str) -> View:
    """In place of a source, there is the reason why the guard is off."""
    if isinstance(source, str):
        return View(health.off(source))
    covers = scopes.coverage(parsed_scopes, users)
    found = troubles(source, users, covers)
    return View(
        health.health(source),
        None if found is None else rows(found, source.parts.cache.scope),
        past(source, covers, search),
        covers is scopes.everyone,
    )


class _Reading(BaseHandler):  # type: ignore[misc]
    def initialize(self, source: Source | str) -> None:
        self._source = source

    def _view(self, needed: Collection[str]) -> View:
        if not any(scope in self.parsed_scopes for scope in needed):
            raise web.HTTPError(403, f"This needs the scope {' or '.join(needed)}")
        self.set_header("Cache-Control", "no-store")
        search = self.get_argument("user", "")
        return view_of(self._source, Users(self.db), self.parsed_scopes, search)

    def _number(self, name: str, default: int) -> int:
        text = self.get_argument(name, "") or str(default)
        if not (text.isdecimal() and len(text) < 10):
            raise web.HTTPError(400, f"{name} must be a whole number, such as 0 or 50")
        return int(text)


class Page(_Reading):
    @web.authenticated
    async def get(self) -> None:
        view = self._view(scopes.FOR_THE_PAGE)
        content = view.as_html(self.get_argument("user", ""), self._number("offset", 0))
        if self.get_argument("refresh", ""):
            self.finish(content)
            return
        page = self.render_template(
            "va-guard/page.html",
            va_guard_content=content,
            va_guard_style=render("style.css"),
            va_guard_script=render("script.js"),
            auth_state=await self.current_user.get_auth_state(),
        )
        self.finish(await page)


class Data(_Reading, APIHandler):  # type: ignore[misc]
    async def get(self) -> None:
        view = self._view(scopes.FOR_THE_JSON)
        limit = min(self._number("limit", 200), _MOST)
        self.write(view.as_json(self._number("offset", 0), limit))
