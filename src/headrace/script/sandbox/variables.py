"""Keeps a machine's copies of variables in step with the stored ones, at a cost that follows what changed."""

import re
from collections.abc import Mapping
from typing import Any, Protocol

from headrace.script.javascript import decode, encode
from headrace.script.sandbox.machine import Row

_ARGUMENT = r"""\(\s*\\?['"`]([^'"`.\[$\\]+)(?:[.\[][^'"`]*)?\\?['"`]\s*[,)]"""
_NAMED = rf"(?:\.[gs]et)?{_ARGUMENT}|\.(?!(?:get|set|keys)\b)(\w+)(?![\w-])"
_COMPUTED_TEMPLATE = re.compile(r"""\b(?:mustache|jsonata)\(\s*[^\s'"`]""")


class Store(Protocol):
    def scope(self, scope: str) -> Mapping[str, Any]: ...
    def set(self, scope: str, name: str, value: Any) -> None: ...
    def delete(self, scope: str, name: str) -> None: ...
    def watch(self, scope: str, watcher: Any) -> None: ...


def names_used(source: str, kind: str) -> set[str] | None:
    """The variables of one kind that a script names, or None if it may work names out as it runs."""
    code = re.sub(r"(?m)^\s*//[^`\n]*$", "", source)
    uses = re.findall(rf"\b{kind}(?:Context)?\b(?:{_NAMED})?", code)
    names = {argument or property for argument, property in uses}
    return None if "" in names or _COMPUTED_TEMPLATE.search(code) else names


class _Copy:
    """What one machine knows of one scope."""

    def __init__(self, store: Store, scope: str, wanted: set[str] | None) -> None:
        self.scope = scope
        self.wanted = wanted
        self.stale = set(store.scope(scope) if wanted is None else wanted)
        store.watch(scope, self)

    def changed(self, name: str) -> None:
        if self.wanted is None or name in self.wanted:
            self.stale.add(name)


class Variables:
    def __init__(self, store: Store, scopes: Mapping[str, str], source: str) -> None:
        """`scopes` tells where `context`, `flow` and `global` are stored."""
        self._store = store
        self._copies = {kind: _Copy(store, scope, names_used(source, kind)) for kind, scope in scopes.items()}
        self._unsent: dict[tuple[str, str], Row] = {}

    def changes(self) -> list[Row]:
        """What the machine must be told. It is told again until `delivered`."""
        for kind, copy in self._copies.items():
            while copy.stale:
                name, values = copy.stale.pop(), self._store.scope(copy.scope)
                self._unsent[kind, name] = (kind, name, encode(values[name]) if name in values else None)
        return [*self._unsent.values()]

    def delivered(self) -> None:
        self._unsent.clear()

    def have_changed(self, reads: list[Row]) -> bool:
        """Whether any of these has been set since `changes`."""
        return any(name in self._copies[kind].stale for kind, name, _ in reads)

    def write(self, rows: list[Row]) -> None:
        values = [json and decode(json) for _, _, json in rows]  # If one is refused, none is written.
        for (kind, name, json), value in zip(rows, values, strict=True):
            copy = self._copies[kind]
            if json is None:
                self._store.delete(copy.scope, name)
            else:
                self._store.set(copy.scope, name, value)
            copy.stale.discard(name)
            self._unsent[kind, name] = (kind, name, json)
