"""Prometheus metrics. Runs are counted in plain numbers as they end, and formatted only on a scrape."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from headrace.engine.backend import Backend
from headrace.engine.log import Result
from headrace.engine.run import Run
from headrace.integrations.channels.health import ChannelStatus, channels
from headrace.integrations.mqtt.status import brokers_in_use
from headrace.store.rows import Status as RunStatus

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BROKER_GAUGES = {
    "connected": "1 while the connection is up.",
    "healthy": "1 while it is connected, every subscription is granted and no backlog is full.",
    "waiting": "Messages that are stored and wait for a run.",
}
_BROKER_COUNTERS = {
    "received": "Messages that came in.",
    "published": "Messages that the broker confirmed.",
    "dropped": "Messages that Headrace dropped, or that the broker is known to have dropped.",
}


@dataclass(slots=True)
class _Totals:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))
    seconds: float = 0
    tokens: int = 0
    cost: float = 0


class Metrics:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._now = engine.clock.now
        self._totals: defaultdict[tuple[str, str], _Totals] = defaultdict(_Totals)
        self._unfinished: Counter[tuple[str, RunStatus]] = Counter()
        self._brokers: Sequence[Mapping[str, Any]] = []
        self._channels: Sequence[ChannelStatus] = []
        engine.observers.append(self._observe)

    async def exposition(self) -> bytes:
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        self._unfinished = await self._engine.store.count_unfinished()
        self._brokers, self._channels = await asyncio.gather(
            brokers_in_use(self._engine), channels(self._engine)
        )
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        labels = ("flow", "status")
        runs = CounterMetricFamily("headrace_runs", "Runs that ended.", labels=labels)
        tokens = CounterMetricFamily("headrace_tokens", "Tokens that they used.", labels=labels)
        cost = CounterMetricFamily("headrace_cost_usd", "What their model calls cost.", labels=labels)
        seconds = HistogramMetricFamily("headrace_run_seconds", "From arrival to stored end.", labels=labels)
        unfinished = GaugeMetricFamily("headrace_unfinished_runs", "Runs that have not ended.", labels=labels)
        for key, totals in self._totals.items():
            runs.add_metric(key, sum(totals.buckets))
            tokens.add_metric(key, totals.tokens)
            cost.add_metric(key, totals.cost)
            buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(totals.buckets), strict=True)
            seconds.add_metric(key, list(buckets), totals.seconds)
        for key, count in self._unfinished.items():
            unfinished.add_metric(key, count)
        yield from (runs, tokens, cost, seconds, unfinished)
        yield GaugeMetricFamily(
            "headrace_storage_up", "1 while commits work.", not self._engine.journal.failure
        )
        if self._brokers:
            yield from self._broker_metrics()
        if self._channels:
            yield from self._channel_metrics()

    def _channel_metrics(self) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily

        healthy = GaugeMetricFamily(
            "headrace_channel_healthy", "1 while it can receive and send.", labels=["channel"]
        )
        outbox = GaugeMetricFamily(
            "headrace_outbox_messages", "Messages that are not known to be sent.", labels=["channel", "state"]
        )
        for channel in self._channels:
            healthy.add_metric([channel["name"]], channel["healthy"])
            for state in ("queued", "failed", "unknown"):
                outbox.add_metric([channel["name"], state], channel[state])
        yield from (healthy, outbox)

    def _broker_metrics(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for kind, fields in ((GaugeMetricFamily, _BROKER_GAUGES), (CounterMetricFamily, _BROKER_COUNTERS)):
            for name, meaning in fields.items():
                family = kind(f"headrace_mqtt_{name}", meaning, labels=["broker"])
                for broker in self._brokers:
                    if name in broker:
                        family.add_metric([broker["name"]], broker[name])
                yield family

    def _observe(self, run: Run, result: Result) -> None:
        if result.has_ended:
            totals, seconds = self._totals[result.flow, result.status], self._now() - run.arrived
            totals.buckets[bisect_left(_BOUNDS, seconds)] += 1
            totals.seconds += seconds
            if run.tokens:
                totals.tokens += run.tokens
                totals.cost += run.cost
