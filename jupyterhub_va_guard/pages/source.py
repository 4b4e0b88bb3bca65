"""What the pages read: the running guard, and the hub's own list of users."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

from jupyterhub import orm

from ..controller.assembly import Assembly
from ..controller.missing_rights import MissingRights
from ..controller.recorder import Recorder
from ..controller.spawn_incidents import SpawnIncidents

Server = tuple[str, str]
"""A user's name and a server's."""
Covers = Callable[[str | None, str | None], bool]
"""Whether a reader may see what concerns this user and server."""

_NAMES_PER_QUERY = 500


class Source(Protocol):
    """The hub's guard, as far as the pages need it."""

    parts: Assembly
    spawns: SpawnIncidents
    recorder: Recorder
    missing_rights: MissingRights
    options: Any


class Users:
    """Queries by column, which leave the hub's objects alone and take a few milliseconds."""

    def __init__(self, db: Any) -> None:
        self._db = db

    def existing(self, names: Collection[str]) -> set[str]:
        return {name for (name,) in self._among(self._db.query(orm.User.name), names)}

    def active_servers(self, names: Collection[str]) -> set[Server]:
        """Those that the hub shows as running, starting or stopping."""
        query = (
            self._db.query(orm.User.name, orm.Spawner.name)
            .join(orm.Spawner, orm.Spawner.user_id == orm.User.id)
            .filter(orm.Spawner.server_id.is_not(None))
        )
        return {(user, server) for user, server in self._among(query, names)}

    def members_of(self, groups: Collection[str]) -> set[str]:
        query = self._db.query(orm.User.name).join(orm.User.groups)
        return {name for (name,) in query.filter(orm.Group.name.in_(list(groups)))}

    @staticmethod
    def _among(query: Any, names: Collection[str]) -> Iterator[Any]:
        listed = list(names)
        for start in range(0, len(listed), _NAMES_PER_QUERY):
            yield from query.filter(orm.User.name.in_(listed[start : start + _NAMES_PER_QUERY]))
