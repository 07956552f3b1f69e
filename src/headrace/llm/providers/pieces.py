"""Joins the pieces of a streamed text that have arrived together.

The providers' libraries spend 0.1 to 0.4 ms on each event, however short. Nothing here waits for a piece, so
a server that keeps up passes each on alone, and one that falls behind has less to do the further it falls.
"""

from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

_SUPERSEDED = dict.fromkeys(("created", "obfuscation", "sequence_number", "usageMetadata"))
"""Differs from event to event, and only the latest counts."""
_LABELS = {"role", "type", "thought", "item_id", "output_index", "content_index", *_SUPERSEDED}
"""What may stand beside a text. Anything else, such as part of a tool call, would be lost in joining."""


class _Event(NamedTuple):
    raw: bytes
    likeness: object
    """Equal for two pieces that differ in nothing that matters but their text."""
    text: str = ""


def join_pieces(received: bytes) -> bytes:
    """Server-sent events that say the same as those received, which may start and end anywhere."""
    gap = b"\r\n\r\n" if b"\r\n\r\n" in received else b"\n\n"
    events = received.split(gap)
    # The first may have begun in an earlier read, and the last is unfinished or empty.
    if len(whole := events[1:-1]) > 1:
        runs = groupby(map(_read, whole), key=lambda event: event.likeness)
        events[1:-1] = [_join(list(run)) for _, run in runs]
    return gap.join(events)


def _read(raw: bytes) -> _Event:
    head, _, data = raw.partition(b"data:")
    with suppress(ValueError, LookupError, RecursionError):
        holder, key = _place_of_text(fields := msgspec.json.decode(data))
        text = holder.pop(key)
        if not fields.get("usage") and all(name in _LABELS for name, value in holder.items() if value):
            return _Event(raw, (head, fields.keys(), fields | _SUPERSEDED), text)
    return _Event(raw, object())


def _join(run: list[_Event]) -> bytes:
    if len(run) == 1:
        return run[0].raw
    head, _, data = run[-1].raw.partition(b"data:")
    holder, key = _place_of_text(fields := msgspec.json.decode(data))
    holder[key] = "".join(event.text for event in run)
    return b"%bdata: %b" % (head, msgspec.json.encode(fields))


def _place_of_text(fields: Any) -> tuple[Any, str]:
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
