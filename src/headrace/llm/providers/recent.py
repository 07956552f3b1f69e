"""What a client has learnt lately. It is only ever a hint, so it may be forgotten at any time."""

import time
from collections import OrderedDict
from typing import Generic, TypeVar

_V = TypeVar("_V")
_MOST_ENTRIES = 20_000


class Recent(Generic[_V]):
    """Values by the hash of what they are about, so that no customer's text is kept."""

    def __init__(self) -> None:
        self._entries: OrderedDict[int, tuple[float, _V]] = OrderedDict()

    def get(self, key: int) -> _V | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > time.monotonic() else None

    def put(self, key: int, value: _V, seconds: float) -> None:
        self._entries[key] = time.monotonic() + seconds, value
        self._entries.move_to_end(key)
        if len(self._entries) > _MOST_ENTRIES:
            self._entries.popitem(last=False)
