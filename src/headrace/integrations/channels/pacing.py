"""Keeps sends within a platform's rate limits, and spaces the tries after a failure."""

import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator

from headrace.integrations.channels.channel import Rate

_MARGIN = 1.05
"""Requests do not all take equally long to arrive."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30


class Pacer:
    def __init__(self) -> None:
        self._windows: OrderedDict[Hashable, deque[float]] = OrderedDict()
        """For each key, the times at which its latest sends stop counting. The key used last comes last."""

    def reserve(self, key: Hashable, rate: Rate | None) -> float:
        """Take the next free place under a limit. Returns the seconds until it comes."""
        if rate is None:
            return 0
        now, windows = time.monotonic(), self._windows
        while windows and next(iter(windows.values()))[-1] <= now:
            windows.popitem(last=False)
        window = windows[key] = windows.pop(key, deque(maxlen=rate.messages))
        start = max(now, window[0]) if len(window) == window.maxlen else now
        window.append(start + rate.seconds * _MARGIN)
        return start - now


def pauses() -> Iterator[float]:
    """The seconds to wait after each of several failures in a row."""
    seconds = _FIRST_PAUSE
    while True:
        yield seconds
        seconds = min(seconds * 2, _LONGEST_PAUSE)
