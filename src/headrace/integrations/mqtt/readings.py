"""A bounded cache of the latest payload of each topic, kept in the engine's shared state."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from headrace.common import limits
from headrace.common.values import pack, unpack
from headrace.engine.core import Engine
from headrace.engine.journal import Journal

log = logging.getLogger("headrace")
TOPICS = 10_000
CACHE_BYTES = 64 * limits.MIB
_PAGE_BYTES = 4096
"""The overhead that is counted for each page, so that many small pages are compacted too."""

Reading = tuple[Any, float | None]
"""A payload and when it was measured, if that is known."""


class Readings:
    """The cache is stored as numbered pages of changes, because a row for each topic would cost more than all
    other work.
    """

    def __init__(self, engine: Engine, node: str, on_first_reading: Callable[[], None]) -> None:
        self._node = node
        self._scope = f"readings:{node}"
        self._on_first_reading = on_first_reading
        """Called for the first reading after each `store`."""
        self._scrub = engine.secrets.scrub
        self._journal = engine.journal
        self.state = engine.state
        self.stored: dict[str, Reading] = {}
        self.arrived: dict[str, Reading] = {}
        """The readings that are not stored yet. A topic is written once, however often it changes before that."""
        self.dropped = 0
        self._sizes: OrderedDict[str, int] = OrderedDict()
        """The size of each topic's reading, with the least recently updated topic first."""
        self._bytes = 0
        self._pages = engine.state.scope(self._scope)
        self._written = sum(_PAGE_BYTES + len(page) for page in self._pages.values())
        for number in sorted(self._pages, key=int):
            self._apply(unpack(self._pages[number]))

    def put(self, topic: str, payload: Any, at: float | None) -> None:
        arrived = self.arrived
        if not arrived:
            self._on_first_reading()
        if at is None and (known := arrived.get(topic) or self.stored.get(topic)) and known[0] == payload:
            return  # This is a retained copy of a reading that is already cached.
        arrived.pop(topic, None)  # Remove it first, so that the dict stays in order of arrival.
        arrived[topic] = payload, at

    def store_with_next_commit(self) -> None:
        self._journal.touch(self)

    def checkpoint(self, journal: Journal) -> None:
        self.store()
        # Write the state in this same commit, which acknowledgements may be waiting for.
        self.state.checkpoint(journal)

    def store(self) -> None:
        if not self.arrived:
            return
        changes, self.arrived = self._scrub(self.arrived), {}
        dropped = self._apply(changes)
        if dropped and not self.dropped:
            limit = f"{TOPICS:,} topics or {CACHE_BYTES // limits.MIB} MiB"
            log.warning("%s is full (%s), and drops the topics that are longest silent.", self._node, limit)
        self.dropped += dropped
        # Most of the stored pages are outdated, so compact them.
        if self._written > 2 * self._bytes + 64 * _PAGE_BYTES:
            self._delete_pages()
            changes = {topic: self.stored[topic] for topic in self._sizes}
        self.state.set(self._scope, str(len(self._pages)), page := pack(changes))
        self._written += _PAGE_BYTES + len(page)

    def clear(self) -> None:
        self._delete_pages()
        self.stored.clear()
        self._sizes.clear()
        self._bytes = 0

    def _apply(self, changes: dict[str, Reading]) -> int:
        """Apply changes to the cache, and return how many topics were evicted to make room."""
        sizes, total, dropped = self._sizes, self._bytes, 0
        self.stored.update(changes)
        for topic, reading in changes.items():
            size = len(topic) + len(pack(reading))
            total += size - sizes.pop(topic, 0)
            sizes[topic] = size
        while len(sizes) > TOPICS or total > CACHE_BYTES:
            topic, size = sizes.popitem(last=False)
            del self.stored[topic]
            total, dropped = total - size, dropped + 1
        self._bytes = total
        return dropped

    def _delete_pages(self) -> None:
        for number in list(self._pages):
            self.state.delete(self._scope, number)
        self._written = 0
