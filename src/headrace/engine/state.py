"""Values that outlive runs, such as flow variables and budgets. They commit with the runs that changed them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol
from weakref import WeakSet

from headrace.common.values import pack, unpack
from headrace.engine.journal import Journal
from headrace.store.rows import StateRow


def customer_mark(customer: str) -> str:
    """A value whose name holds this belongs to that customer, and is erased with them."""
    return f"\x1e{customer}\x1f"


class Watcher(Protocol):
    def changed(self, name: str) -> None: ...


class SharedState:
    def __init__(self, journal: Journal, rows: Iterable[StateRow]) -> None:
        self._journal = journal
        self._scopes: dict[str, dict[str, Any]] = {}
        self._changed: set[tuple[str, str]] = set()
        self._watchers: dict[str, WeakSet[Watcher]] = {}
        for row in rows:
            self._scopes.setdefault(row.scope, {})[row.name] = unpack(row.value)

    def scope(self, scope: str) -> Mapping[str, Any]:
        """A live view. Values are replaced with `set`, never changed in place."""
        return self._scopes.setdefault(scope, {})

    def get(self, scope: str, name: str, default: Any = None) -> Any:
        return self.scope(scope).get(name, default)

    def set(self, scope: str, name: str, value: Any) -> None:
        self._scopes.setdefault(scope, {})[name] = value
        self._note_change(scope, name)

    def delete(self, scope: str, name: str) -> None:
        if name in self.scope(scope):
            del self._scopes[scope][name]
            self._note_change(scope, name)

    def adopt(self, scope: str, rows: Iterable[StateRow]) -> None:
        """Replace a scope with the rows that another process has stored."""
        values = self._scopes.setdefault(scope, {})
        values.clear()
        values.update({row.name: unpack(row.value) for row in rows})

    def erase(self, customer: str) -> None:
        mark = customer_mark(customer)
        for scope, values in self._scopes.items():
            for name in [name for name in values if mark in name]:
                self.delete(scope, name)

    def unload(self, scope: str, is_gone: Callable[[Any], bool]) -> None:
        """Drop from memory the values that someone else has removed from the store."""
        values = self._scopes.get(scope, {})
        for name in [name for name in values if is_gone(values[name]) and (scope, name) not in self._changed]:
            del values[name]

    def watch(self, scope: str, watcher: Watcher) -> None:
        """Tell `watcher`, for as long as it exists, the name of each value that is set or deleted."""
        self._watchers.setdefault(scope, WeakSet()).add(watcher)

    def _note_change(self, scope: str, name: str) -> None:
        self._changed.add((scope, name))
        self._journal.touch(self)
        for watcher in self._watchers.get(scope, ()):
            watcher.changed(name)

    def checkpoint(self, journal: Journal) -> None:
        """Write only each value's latest state, however often it changed since the last commit."""
        for scope, name in self._changed:
            if name in self._scopes[scope]:
                journal.put(StateRow(scope, name, pack(self._scopes[scope][name])))
            else:
                journal.delete(StateRow, scope, name)
        self._changed.clear()
