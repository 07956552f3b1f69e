"""The latest payload of each topic, bounded, and kept in the engine's shared state."""

import logging
from collections import OrderedDict
from typing import Any

from headrace import limits
from headrace.engine.core import Engine
from headrace.engine.journal import Journal
from headrace.values import pack

log = logging.getLogger("headrace")
TOPICS = 10_000
CACHE_BYTES = 64 * limits.MIB

Reading = tuple[Any, float | None]
"""A payload and when it was measured, if that is known."""


class Readings:
    def __init__(self, engine: Engine, node: str) -> None:
        self._node = node
        self._scope = f"readings:{node}"
        self._scrub = engine.secrets.scrub
        self._journal = engine.journal
        self.state = engine.state
        self.stored = engine.state.scope(self._scope)
        self.arrived: dict[str, Reading] = {}
        """Not stored yet. However often a topic changes here, it is written once."""
        self.dropped = 0
        by_age = sorted(self.stored, key=lambda topic: self.stored[topic][1] or 0)
        self._sizes = OrderedDict((topic, len(topic) + len(pack(self.stored[topic]))) for topic in by_age)
        self._bytes = sum(self._sizes.values())

    def put(self, topic: str, reading: Reading, must_store: bool) -> None:
        """With `must_store` it is in the next commit. Otherwise it waits for `store`."""
        arrived = self.arrived
        if reading[1] is None or len(arrived) >= TOPICS:
            self.store()
        arrived.pop(topic, None)  # So that the order stays that of arrival.
        arrived[topic] = reading
        if must_store:
            self.store_with_next_commit()

    def store_with_next_commit(self) -> None:
        self._journal.touch(self)

    def checkpoint(self, journal: Journal) -> None:
        self.store()
        self.state.checkpoint(journal)  # In this cut, which acknowledgements may be waiting for.

    def store(self) -> None:
        for topic, reading in self.arrived.items():
            reading = self._scrub(reading)
            if reading[1] is None and topic in self.stored and self.stored[topic][0] == reading[0]:
                continue  # A retained copy of what is known already.
            self.state.set(self._scope, topic, reading)
            self._bytes -= self._sizes.pop(topic, 0)
            self._sizes[topic] = size = len(topic) + len(pack(reading))
            self._bytes += size
        self.arrived.clear()
        while len(self._sizes) > TOPICS or self._bytes > CACHE_BYTES:
            self._drop_oldest()

    def clear(self) -> None:
        for topic in self._sizes:
            self.state.delete(self._scope, topic)
        self._sizes.clear()
        self._bytes = 0

    def _drop_oldest(self) -> None:
        topic, size = self._sizes.popitem(last=False)
        self.state.delete(self._scope, topic)
        self._bytes -= size
        self.dropped += 1
        if self.dropped == 1:
            limit = f"{TOPICS:,} topics or {CACHE_BYTES // limits.MIB} MiB"
            log.warning("%s is full (%s), and drops the topics that are longest silent.", self._node, limit)
