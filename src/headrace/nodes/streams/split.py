from typing import Annotated, Any

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.common.limits import BODY_BYTES, MIB
from headrace.engine import ids
from headrace.engine.step import Emit, Step
from headrace.flow.node import Node
from headrace.nodes.streams.shared.fields import Separator, as_bytes, path_field
from headrace.nodes.streams.shared.groups import Group, GroupedSettings
from headrace.nodes.streams.shared.paths import Path

MOST_PARTS = 100_000
_SCOPE = "remainders"


class SplitSettings(GroupedSettings):
    property: Path = path_field("payload")
    """The field to split: a list, an object, text or bytes. A message with anything else is dropped."""
    separator: Annotated[Separator, Field(min_length=1)] = "\n"
    """For text and bytes: text, or a list of byte values."""
    length: int | None = Field(default=None, ge=1)
    """For text and bytes: cut pieces of this length instead."""
    batch: int = Field(default=1, ge=1)
    """For a list: send lists of this many items."""
    key_to: Path | None = None
    """For an object: the field that gets each value's name."""
    stream: bool = False
    """For text and bytes: keep an unfinished piece for the next message."""
    key: Path = path_field("topic")
    """For `stream`: the field that identifies the sender, so that different senders' pieces are not mixed."""


class Split(Node[SplitSettings]):
    """Sends a message for each part of a value. Each has `parts`, by which `join` puts them together again."""

    type_name = "split"
    category = "Streams"

    def run(self, step: Step) -> Any:
        settings, message, start = self.settings, step.input, 0
        value = settings.property.read(message)
        parts: dict[str, Any] = {"id": f"{ids.show(step.run_id)}-{step.key('')}".rstrip(":")}
        if isinstance(value, list):
            size = settings.batch
            pieces = value if size == 1 else [value[at : at + size] for at in range(0, len(value), size)]
            parts |= {"type": "array", "len": size, "count": len(pieces)}
        elif isinstance(value, dict):
            pieces = [*value.values()]
            parts |= {"type": "object", "count": len(pieces)}
        elif isinstance(value, str | bytes):
            pieces, start = self._continue(step, value) if settings.stream else (self._cut(value), 0)
            parts |= self._describe(value) | ({} if settings.stream else {"count": len(pieces)})
        else:
            step.note = {"note": f"{settings.property.source} is not a list, an object, text or bytes."}
            return Emit()
        if len(pieces) > MOST_PARTS:
            raise HeadraceError(
                "too_large", f"There are {len(pieces):,} parts, and the limit is {MOST_PARTS:,}."
            )
        if settings.property.source != "payload":
            parts["property"] = settings.property.source
        if isinstance(message, dict) and "parts" in message:
            parts["parts"] = message["parts"]
        keys = [*value] if isinstance(value, dict) else [None] * len(pieces)
        return Emit(
            *(
                ("main", self._message(message, piece, key, parts | {"index": index}))
                for index, (key, piece) in enumerate(zip(keys, pieces, strict=True), start)
            )
        )

    def _message(self, message: Any, piece: Any, key: str | None, parts: dict[str, Any]) -> Any:
        settings = self.settings
        message = (
            settings.property.with_value(message, piece) if settings.property.keys else {"payload": piece}
        )
        if key is not None:
            parts["key"] = key
            message = settings.key_to.with_value(message, key) if settings.key_to else message
        return message | {"parts": parts}

    def _describe(self, value: str | bytes) -> dict[str, Any]:
        length, is_text = self.settings.length, isinstance(value, str)
        how = {"len": length} | ({"ch": ""} if is_text else {}) if length else {"ch": self.settings.separator}
        return {"type": "string" if is_text else "buffer", **how}

    def _cut(self, value: Any) -> list[Any]:
        if length := self.settings.length:
            return [value[at : at + length] for at in range(0, len(value), length)]
        separator = as_bytes(self.settings.separator)
        if isinstance(value, str):
            return value.split(separator.decode(errors="replace"))
        return [*value.removesuffix(separator).split(separator)] if value else []

    def _continue(self, step: Step, value: Any) -> tuple[list[Any], int]:
        """The finished pieces of a stream, and the index of the first."""
        settings, state, scope = self.settings, step.engine.state, f"{_SCOPE}:{self.identity}"
        group = Group.of(step, settings.key, across_sessions=settings.across_sessions).name
        # Version 0.1 stored one unfinished piece for the whole node.
        rest, start = state.get(scope, group) or state.get(_SCOPE, self.identity, (None, 0))
        state.delete(_SCOPE, self.identity)
        value = rest + value if type(rest) is type(value) else value
        pieces, length = self._cut(value), settings.length
        if length:
            is_finished = len(value) % length == 0
        else:
            is_finished = isinstance(value, bytes) and (
                value.endswith(as_bytes(settings.separator)) or not value
            )
        rest = value[:0] if is_finished else pieces.pop()
        is_too_long = len(rest) > BODY_BYTES
        state.set(scope, group, [None if is_too_long else rest, start + len(pieces)])
        if is_too_long:
            raise HeadraceError("too_large", f"The stream had no separator in {BODY_BYTES // MIB} MiB.")
        return pieces, start
