"""Values that outlive runs, such as flow variables and budgets. They commit with the runs that changed them."""

from collections.abc import Iterable, Mapping
from typing import Any

from headrace.engine.journal import Journal
from headrace.engine.store import StateRow
from headrace.values import pack, unpack


class SharedState:
    def __init__(self, journal: Journal, rows: Iterable[StateRow]) -> None:
        self._journal = journal
        self._scopes: dict[str, dict[str, Any]] = {}
        self._changed: set[tuple[str, str]] = set()
        for row in rows:
            self._scopes.setdefault(row.scope, {})[row.name] = unpack(row.value)

    def scope(self, scope: str) -> Mapping[str, Any]:
        """A live view. Values are replaced with `set`, never changed in place."""
        return self._scopes.setdefault(scope, {})

    def get(self, scope: str, name: str, default: Any = None) -> Any:
        return self.scope(scope).get(name, default)

    def set(self, scope: str, name: str, value: Any) -> None:
        self._scopes.setdefault(scope, {})[name] = value
        self._changed.add((scope, name))
        self._journal.touch(self)

    def delete(self, scope: str, name: str) -> None:
        if name in self.scope(scope):
            del self._scopes[scope][name]
            self._changed.add((scope, name))
            self._journal.touch(self)

    def checkpoint(self, journal: Journal) -> None:
        """Only a value's latest form is written, however often it changed since the last commit."""
        for scope, name in self._changed:
            if name in self._scopes[scope]:
                journal.put(StateRow(scope, name, pack(self._scopes[scope][name])))
            else:
                journal.delete(StateRow, scope, name)
        self._changed.clear()
