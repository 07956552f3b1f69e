"""Ids for runs, approvals and versions: whole numbers that sort by time, shown in hexadecimal."""

import os
import re
import time
from collections.abc import Iterator

from headrace.common.errors import HeadraceError
from headrace.engine.clock import MAX_DRIFT

_PROCESS_BITS = 10
_MAX_AHEAD = MAX_DRIFT * 10**6
"""Ids keep rising when the clock is set back by up to this many microseconds."""


class Ids:
    def __init__(self) -> None:
        self._process = int.from_bytes(os.urandom(2)) >> (16 - _PROCESS_BITS)
        self._microsecond = 0

    def next(self) -> int:
        now = time.time_ns() // 1000
        self._microsecond = self._microsecond + 1 if now <= self._microsecond < now + _MAX_AHEAD else now
        return self._microsecond << _PROCESS_BITS | self._process

    def skip_past(self, used: int) -> None:
        self._microsecond = max(self._microsecond, used >> _PROCESS_BITS)


def unguessable() -> Iterator[str]:
    """Random ids for sessions that nobody named. Knowing one is enough to continue its conversation."""
    while True:
        yield from os.urandom(4096).hex(" ", 16).split()


def time_of(id: int) -> float:
    return (id >> _PROCESS_BITS) / 1e6


def first_at(timestamp: float) -> int:
    return int(timestamp * 1e6) << _PROCESS_BITS


def show(id: int) -> str:
    return f"{id:016x}"


def read(text: str, kind: str = "run") -> int:
    if not re.fullmatch(r"[0-7][0-9a-fA-F]{15}", text):
        raise not_found(text, kind)
    return int(text, 16)


def not_found(text: str, kind: str = "run") -> HeadraceError:
    return HeadraceError("not_found", f'There is no {kind} "{text:.40}".')
