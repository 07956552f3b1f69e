"""Rate limits for public callers."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable

from headrace.common.errors import HeadraceError
from headrace.config.server import PublicCallerSettings
from headrace.web.addresses import network_of
from headrace.web.request import Request

MOST_ADDRESSES = 50_000


class TokenBuckets:
    """A bucket for each key, which holds a minute's requests and refills steadily."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        """The tokens left, and when that was. The least recently used comes first."""

    def __len__(self) -> int:
        return len(self._buckets)

    def seconds_to_wait(self, key: str, now: float) -> float:
        return max(0, 1 - self._tokens(key, now)) * 60 / self.per_minute

    def take(self, key: str, now: float) -> None:
        self._buckets[key] = self._tokens(key, now) - 1, now
        self._buckets.move_to_end(key)
        if len(self._buckets) > MOST_ADDRESSES:
            self._buckets.popitem(last=False)

    def _tokens(self, key: str, now: float) -> float:
        left, then = self._buckets.get(key, (self.per_minute, now))
        return min(self.per_minute, left + (now - then) * self.per_minute / 60)


class PublicRateLimits:
    def __init__(self, settings: PublicCallerSettings, now: Callable[[], float] = time.monotonic) -> None:
        self._by_address = TokenBuckets(settings.requests_per_minute)
        self._total = TokenBuckets(settings.total_requests_per_minute)
        self._now = now

    def count(self, request: Request) -> None:
        """Raise if a limit is exceeded. A refused request takes no token, so one caller cannot lock others out."""
        now, key = self._now(), request.client and network_of(request.client)
        # If the proxy gives no client address, skip this limit, or all callers would share one bucket.
        if key and (seconds := self._by_address.seconds_to_wait(key, now)):
            is_proxied = "x-forwarded-for" in request.headers
            hint = f" If {request.client} is a proxy, list it in server.trustedProxies." * is_proxied
            what = f"One address may send {self._by_address.per_minute:,} requests a minute."
            raise _refusal(what, "requestsPerMinute", seconds, hint)
        if seconds := self._total.seconds_to_wait("", now):
            what = f"Public callers together may send {self._total.per_minute:,} requests a minute."
            raise _refusal(what, "totalRequestsPerMinute", seconds)
        self._total.take("", now)
        if key:
            self._by_address.take(key, now)


def _refusal(what: str, setting: str, seconds: float, hint: str = "") -> HeadraceError:
    remedy = (
        f"To allow more, raise server.publicCallers.{setting} in headrace.yaml, or require authentication."
    )
    message = f"{what} Try again in {math.ceil(seconds)} s. {remedy}{hint}"
    return HeadraceError("rate_limited", message, retry_after=seconds)
