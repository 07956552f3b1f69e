"""The values that a join has collected for one group. Each is its own row, so adding one takes constant time."""

from typing import Any, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.engine.state import SharedState
from headrace.nodes.streams.shared.fields import Separator, as_bytes
from headrace.nodes.streams.shared.paths import Path

MOST_VALUES = 100_000


class JoinFormat(NamedTuple):
    """How the collected values are joined. It is stored as a list, so the order of the fields must not change."""

    build: str
    property: str
    separator: Separator
    flattens: bool


class JoinBuffer:
    def __init__(self, state: SharedState, node: str, group: str) -> None:
        self._state = state
        self._group = group
        self._heads, self._values, self._places = (f"join{part}:{node}" for part in ("", "ed", "Places"))
        join_format, self._message, self.size = state.get(self._heads, group, (None, {}, 0))
        self.join_format = JoinFormat(*join_format) if join_format else None

    @staticmethod
    def groups(state: SharedState, node: str) -> list[str]:
        return [*state.scope(f"join:{node}")]

    def add(
        self, join_format: JoinFormat, message: dict[str, Any], entries: list[tuple[str | int | None, Any]]
    ) -> None:
        """Add a message's values. A value with a name or an index replaces an earlier value with the same one."""
        if self.size + len(entries) > MOST_VALUES:
            self.clear()
            raise HeadraceError(
                "too_large", f"More than {MOST_VALUES:,} values arrived, so all were dropped."
            )
        for slot, value in entries:
            place = self.size if slot is None else self._state.get(self._places, self._name(slot), self.size)
            if slot is not None:
                self._state.set(self._places, self._name(slot), place)
            self._state.set(self._values, self._name(place), [slot, value])
            self.size = max(self.size, place + 1)
        self.join_format, self._message = join_format, self._message | message
        self._state.set(self._heads, self._group, [[*self.join_format], self._message, self.size])

    def joined(self) -> dict[str, Any]:
        """The merged fields of all the messages, where later ones win, with the joined value."""
        assert self.join_format
        joined: dict[str, Any] = Path(self.join_format.property).with_value(
            self._message, _join(self.join_format, self._entries())
        )
        return joined

    def clear(self) -> None:
        for place, (slot, _) in enumerate(self._entries()):
            self._state.delete(self._values, self._name(place))
            self._state.delete(self._places, self._name(slot))
        self._state.delete(self._heads, self._group)
        self.join_format, self._message, self.size = None, {}, 0

    def _entries(self) -> list[Any]:
        return [self._state.get(self._values, self._name(place)) for place in range(self.size)]

    def _name(self, slot: object) -> str:
        return f"{len(self._group)}:{self._group}{slot}"


def _join(join_format: JoinFormat, entries: list[Any]) -> Any:
    if join_format.build in ("object", "merged"):
        return dict(entries)
    values = [value for _, value in sorted(entries, key=lambda entry: entry[0] or 0)]
    if join_format.build == "string":
        separator = as_bytes(join_format.separator).decode(errors="replace")
        return separator.join("" if value is None else to_text(value) for value in values)
    if join_format.build == "buffer":
        return as_bytes(join_format.separator).join(map(_bytes, values))
    if join_format.flattens:
        return [item for value in values for item in (value if isinstance(value, list) else [value])]
    return values


def _bytes(value: Any) -> bytes:
    if isinstance(value, list) and all(type(item) is int and 0 <= item < 256 for item in value):
        return bytes(value)
    return value if isinstance(value, bytes) else to_text(value).encode()
