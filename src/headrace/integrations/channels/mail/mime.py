"""Parses a mail's structure within limits. Past them, one mail could keep the standard parser busy for hours."""

from email import message_from_bytes
from email.message import Message
from itertools import count

from headrace.common import limits

LONGEST_HEADER = 2000
"""The time for a header's parameters grows with the square of its length."""
_MOST_HEADERS, _MOST_PARTS = 1000, 300
_DEEPEST = 20
"""Each line is compared with the boundary of every part around it."""
_MOST_LINE_ENDS = 1_000_000


def parse(data: bytes) -> tuple[Message, bool]:
    """The mail, and whether that is all of it. Raises ValueError if it has too many parts, or they nest too deeply."""
    is_whole = data.count(b"\n") + data.count(b"\r") <= _MOST_LINE_ENDS
    return message_from_bytes(data if is_whole else data[: limits.MIB // 2], _Part), is_whole


class _Part(Message):
    def __init__(self) -> None:
        super().__init__()
        self._depth, self._part_numbers = 0, count(1)

    def attach(self, payload: "Message | str") -> None:
        assert isinstance(payload, _Part)
        if self._depth >= _DEEPEST or next(self._part_numbers) > _MOST_PARTS:
            raise ValueError("The mail has too many parts.")
        payload._depth, payload._part_numbers = self._depth + 1, self._part_numbers
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        if len(self) < _MOST_HEADERS:
            super().set_raw(name, value[:LONGEST_HEADER])
