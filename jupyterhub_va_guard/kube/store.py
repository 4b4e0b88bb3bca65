"""The objects of one kind, as facts, with indexes and a listener. It does no I/O."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")
Key = str | tuple[str, str]
"""A name, or a namespace and a name."""


class Index(Generic[T]):
    def __init__(self, groups_of: Callable[[T], Iterable[Hashable]]) -> None:
        self._groups_of = groups_of
        # The groups are tuples to save memory. There can be tens of thousands, most with one
        # member.
        self._groups: dict[Hashable, tuple[T, ...]] = {}

    def __getitem__(self, group: Hashable) -> tuple[T, ...]:
        return self._groups.get(group, ())

    def replace(self, old: T | None, new: T | None) -> None:
        for group in () if old is None else self._groups_of(old):
            if rest := tuple(item for item in self._groups.pop(group, ()) if item is not old):
                self._groups[group] = rest
        if new is not None:
            for group in self._groups_of(new):
                self._groups[group] = (*self[group], new)


class Store(Generic[T]):
    def __init__(self, *indexes: Index[T]) -> None:
        self._items: dict[Key, T] = {}
        self._indexes = indexes
        self.on_change: Callable[[Key, T | None, T | None, bool], None] = lambda *_: None
        """Called with the key, the old and the new object, and whether a watch event brought it."""
        self.on_list: Callable[[], None] = lambda: None
        """Called after each list. Before a list, an object may have come and gone unseen."""

    @property
    def items(self) -> Mapping[Key, T]:
        return self._items

    def get(self, key: Key) -> T | None:
        return self._items.get(key)

    def put(self, key: Key, new: T | None, *, from_watch: bool = True) -> None:
        old = self._items.get(key)
        if old == new:
            return
        if new is None:
            del self._items[key]
        else:
            self._items[key] = new
        for index in self._indexes:
            index.replace(old, new)
        self.on_change(key, old, new, from_watch)
