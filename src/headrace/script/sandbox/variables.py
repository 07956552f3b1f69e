"""Keeps a sandbox's copies of variables in sync with the stored ones, by sending only what changed."""

import re
from collections.abc import Mapping
from typing import Any, Protocol

from headrace.script.sandbox.instance import InvocationResult, Sandbox
from headrace.script.sandbox.patches import diff, patched
from headrace.script.scope import MISSING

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
    code = re.sub(r"(?m)^[ \t]*//[^`\n]*$", "", source)
    uses = re.findall(rf"\b{kind}(?:Context)?\b(?:{_NAMED})?", code)
    names = {argument or property for argument, property in uses}
    return None if "" in names or _COMPUTED_TEMPLATE.search(code) else names


class _Copy:
    """One sandbox's copy of one scope."""

    def __init__(self, store: Store, scope: str, wanted: set[str] | None) -> None:
        self.scope = scope
        self.wanted = wanted
        self.values: dict[str, Any] = {}
        self.stale = dict.fromkeys(name for name in store.scope(scope) if wanted is None or name in wanted)
        """The names to send again.

        They are ordered, so that `keys` lists variables as they were first set.
        """
        store.watch(scope, self)

    def changed(self, name: str) -> None:
        if self.wanted is None or name in self.wanted:
            self.stale[name] = None


class Variables:
    def __init__(self, store: Store, scopes: Mapping[str, str], source: str) -> None:
        """`scopes` tells where `context`, `flow` and `global` are stored."""
        self._store = store
        self._copies = {kind: _Copy(store, scope, names_used(source, kind)) for kind, scope in scopes.items()}

    def update(self, sandbox: Sandbox) -> None:
        for kind, copy in self._copies.items():
            for name in [*copy.stale]:
                value = self._store.scope(copy.scope).get(name, MISSING)
                sandbox.update(kind, name, diff(copy.values.get(name, MISSING), value))
                del copy.stale[name]
                if value is MISSING:
                    copy.values.pop(name, None)
                else:
                    copy.values[name] = value

    def have_changed_since(self, result: InvocationResult) -> bool:
        """Whether any variable that the invocation read has been set since `update`."""
        return any(name in self._copies[kind].stale for kind, name in result.notes["reads"])

    def as_read_by(self, result: InvocationResult) -> list[tuple[str, str, list[Any]]]:
        """The patches that are needed to replay the invocation.

        A variable that it only listed needs no value.
        """
        seen = {(kind, name): None for kind in result.notes["listed"] for name in self._copies[kind].values}
        for kind, name in result.notes["reads"]:
            if name in self._copies[kind].values:
                seen[kind, name] = self._copies[kind].values[name]
        return [(kind, name, [value]) for (kind, name), value in seen.items()]

    def write(self, result: InvocationResult) -> None:
        for kind, name, patch in result.writes:
            copy = self._copies[kind]
            if patch is None:
                self._store.delete(copy.scope, name)
            else:
                self._store.set(copy.scope, name, patched(copy.values.get(name), patch))
