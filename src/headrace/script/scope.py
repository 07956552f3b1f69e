"""The names that an expression can see."""

from collections.abc import Mapping
from typing import Any, Final, Protocol

MISSING: Final[Any] = object()
BUILT_IN_NAMES = frozenset({"input", "memory", "messages", "state", "system", "lastNodeResult", "nodes"})

Keys = tuple[str, ...]


class Scope(Protocol):
    def lookup(self, name: str) -> Any:
        """The value of a name, or MISSING."""

    def from_caller(self, name: str) -> bool:
        """Whether the name holds a webhook's request, so that a gap in it is the caller's mistake."""

    def reference(self, source: str, name: str) -> str:
        """The value of `${source.name}`."""


class Names:
    """A few names, laid over another scope if one is given."""

    def __init__(self, values: Mapping[str, Any], outer: Scope | None = None) -> None:
        self._values = values
        self._outer = outer

    def lookup(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        return self._outer.lookup(name) if self._outer else MISSING

    def from_caller(self, name: str) -> bool:
        if name in self._values:
            return isinstance(self._values[name], WithBody)
        return self._outer is not None and self._outer.from_caller(name)

    def reference(self, source: str, name: str) -> str:
        return self._outer.reference(source, name) if self._outer else f"${{{source}.{name}}}"


class WithBody(dict[str, Any]):
    """A webhook's request, in which `input.x` also finds `body.x`."""

    def __missing__(self, key: str) -> Any:
        body = self.get("body")
        return body.get(key, MISSING) if isinstance(body, dict) else MISSING


def child(value: Any, key: str) -> Any:
    """One step along a path, or MISSING."""
    if isinstance(value, dict):
        try:
            return value[key]
        except KeyError:
            return MISSING
    if key == "length" and isinstance(value, list | str | bytes):
        return len(value)
    if isinstance(value, list | str | bytes) and value:
        if key == "last":
            return value[-1]
        if key.isdecimal() and int(key) < len(value):
            return value[int(key)]
    return MISSING
