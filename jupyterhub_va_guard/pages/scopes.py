"""Whose troubles a reader may see: those of the servers that JupyterHub lets them read."""

from collections.abc import Mapping
from typing import Any

from jupyterhub.scopes import Scope

from .source import Covers, Users

FOR_THE_PAGE = ("admin-ui",)
FOR_THE_JSON = ("admin-ui", "list:users")
"""Any one of them. A service that monitors the hub has no use for the admin page."""


def everyone(user: str | None, server: str | None) -> bool:
    return True


def coverage(parsed_scopes: Mapping[str, Any], users: Users) -> Covers:
    """What names no user, such as a deleted user's entry, is only for those who see everyone."""
    filters = parsed_scopes.get("read:servers", {})
    if filters is Scope.ALL:
        return everyone
    names = set(filters.get("user", ())) | users.members_of(filters.get("group", ()))
    servers = set(filters.get("server", ()))

    def covers(user: str | None, server: str | None) -> bool:
        return user in names or (bool(servers and user) and f"{user}/{server or ''}" in servers)

    return covers
