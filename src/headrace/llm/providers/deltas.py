"""Merges the text deltas of a streamed reply that arrived in the same read.

The providers' SDKs spend 0.1 to 0.4 ms on each event, however short it is. Nothing here waits for a delta. So
when Headrace keeps up, each delta is passed on alone, and the further it falls behind, the more are merged.
"""

from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

_SUPERSEDED = dict.fromkeys(("created", "obfuscation", "sequence_number", "usageMetadata"))
"""Fields that differ from event to event. Only the latest value matters."""
_METADATA_FIELDS = {"role", "type", "thought", "item_id", "output_index", "content_index", *_SUPERSEDED}
"""The fields that may appear beside a text. Any other, such as part of a tool call, would be lost by merging."""


class _Event(NamedTuple):
    raw: bytes
    merge_key: object
    """Equal for two events that can be merged, because only their text differs."""
    text: str = ""


def merge_deltas(received: bytes) -> bytes:
    """Merge consecutive text deltas in a chunk of server-sent events. The chunk may start and end inside an event."""
    gap = b"\r\n\r\n" if b"\r\n\r\n" in received else b"\n\n"
    events = received.split(gap)
    # The first event may have begun in an earlier read, and the last is incomplete or empty.
    if len(whole := events[1:-1]) > 1:
        runs = groupby(map(_read, whole), key=lambda event: event.merge_key)
        events[1:-1] = [_merge(list(run)) for _, run in runs]
    return gap.join(events)


def _read(raw: bytes) -> _Event:
    head, _, data = raw.partition(b"data:")
    with suppress(ValueError, LookupError, RecursionError):
        holder, key = _locate_text(fields := msgspec.json.decode(data))
        text = holder.pop(key)
        if not fields.get("usage") and all(
            name in _METADATA_FIELDS for name, value in holder.items() if value
        ):
            return _Event(raw, (head, fields.keys(), fields | _SUPERSEDED), text)
    return _Event(raw, object())


def _merge(run: list[_Event]) -> bytes:
    if len(run) == 1:
        return run[0].raw
    head, _, data = run[-1].raw.partition(b"data:")
    holder, key = _locate_text(fields := msgspec.json.decode(data))
    holder[key] = "".join(event.text for event in run)
    return b"%bdata: %b" % (head, msgspec.json.encode(fields))


def _locate_text(fields: Any) -> tuple[Any, str]:
    match fields:
        case {"choices": [{"delta": {"content": str()} as delta}]}:  # Chat Completions
            return delta, "content"
        case {"type": "response.output_text.delta", "delta": str()}:  # Responses
            return fields, "delta"
        case {"delta": {"type": "text_delta", "text": str()} as delta}:  # Anthropic
            return delta, "text"
        case {"candidates": [{"content": {"parts": [{"text": str()} as part]}}]}:  # Gemini
            return part, "text"
    raise LookupError
