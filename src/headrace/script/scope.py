"""The names that an expression can see."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, Protocol

if TYPE_CHECKING:
    from headrace.script.javascript import Outcome, Script

MISSING: Final[Any] = object()
BUILT_IN_NAMES = frozenset({"input", "memory", "messages", "state", "system", "lastNodeResult", "nodes"})
CUSTOMER = "customer"
"""Built in as well, except in a flow that has a node of this name."""

Keys = tuple[str, ...]


class Scope(Protocol):
    def lookup(self, name: str) -> Any:
        """The value of a name, or MISSING."""

    def from_caller(self, name: str) -> bool:
        """Whether the name holds a webhook's request, so that a missing value in it is the caller's mistake."""

    def reference(self, source: str, name: str) -> str:
        """The value of `${source.name}`."""

    def sealed_reference(self, source: str, name: str) -> str:
        """A sealed reference, which becomes the value of `${source.name}` when a tool is called."""

    def call_script(self, script: "Script", arguments: str) -> "Outcome":
        """Call a script that may run for a long time."""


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

    def sealed_reference(self, source: str, name: str) -> str:
        return self._outer.sealed_reference(source, name) if self._outer else self.reference(source, name)

    def call_script(self, script: "Script", arguments: str) -> "Outcome":
        return script.call(arguments)


class WithBody(dict[str, Any]):
    """A webhook's request, in which `input.x` also finds `body.x`."""

    @classmethod
    def of(cls, request: dict[str, Any]) -> "WithBody":
        """Wrap a request. An empty query string must not hide a body field named `query`, which is common."""
        seen, body = cls(request), request.get("body")
        if isinstance(body, dict) and "query" in body and not request.get("query"):
            seen.pop("query", None)
        return seen

    def __missing__(self, key: str) -> Any:
        body = self.get("body")
        return body.get(key, MISSING) if isinstance(body, dict) else MISSING


def follow(value: Any, keys: Iterable[str]) -> Any:
    """What is at the end of a path, or MISSING."""
    for key in keys:
        try:
            value = value[key]
        except KeyError:
            return MISSING
        except TypeError:
            value = _of_sequence(value, key) if isinstance(value, list | str | bytes) else MISSING
    return value


def child(value: Any, key: str) -> Any:
    return follow(value, (key,))


def _of_sequence(value: Sequence[Any], key: str) -> Any:
    if key == "length":
        return len(value)
    index = len(value) - 1 if key == "last" else int(key) if key.isdecimal() else -1
    return value[index] if 0 <= index < len(value) else MISSING
