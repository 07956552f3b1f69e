"""Gives each input of a broker its consumer, and keeps the backlogs through restarts, deploys and renames."""

import logging
import os
from collections.abc import Callable, Collection
from contextlib import suppress

from headrace.common.errors import HeadraceError
from headrace.engine.clock import Timer
from headrace.engine.core import Engine
from headrace.engine.log import Result
from headrace.engine.run import Run
from headrace.integrations.mqtt.consumer import Consumer
from headrace.integrations.mqtt.inputs import Input

log = logging.getLogger("headrace")
_ORPHAN_HOURS = 24
"""How long the backlog of an input that was removed is kept, in case a roll-back brings the input back."""
_DELETIONS_PER_COMMIT = 1000


class Consumers:
    def __init__(
        self, engine: Engine, broker: str, on_room: Callable[[], None], on_drop: Callable[[int, str], None]
    ) -> None:
        self._engine = engine
        self._scope = f"mqtt-inputs:{broker}"
        """Holds, for each backlog, the id and the filter of the input that last owned it."""
        self.on_room, self.on_drop = on_room, on_drop
        self.by_input: dict[str, Consumer] = {}
        self._by_id: dict[str, Consumer] = {}
        self._by_run: dict[int, Consumer] = {}
        self._expiries: dict[str, Timer] = {}
        engine.observers.append(self._on_commit)

    @property
    def waiting(self) -> int:
        return sum(consumer.backlog.count for consumer in self._by_id.values())

    def assign(self, inputs: Collection[Input]) -> None:
        """Give each input a consumer.

        A new input takes over the backlog of a removed input with the same filter, because it may be the same
        input under a new name.
        """
        state = self._engine.state
        known = state.scope(self._scope)
        ids = {input_id: id for id, (input_id, _) in known.items()}
        owned = {node.id: ids.pop(node.id) for node in inputs if node.id in ids}
        orphans = list(ids.values())
        self.by_input = {}
        for node in inputs:
            owner = [node.id, node.subscription[0]]
            id = owned.get(node.id) or next((each for each in orphans if known[each][1] == owner[1]), None)
            if id in orphans:
                orphans.remove(id)
            id = id or os.urandom(8).hex()
            if known.get(id) != owner:
                state.set(self._scope, id, owner)
            self._cancel_expiry(id)
            consumer = self.by_input[node.id] = self._consumer(id)
            consumer.node = node
            consumer.resume()
        for id in orphans:
            self._orphan(id)

    def reset(self) -> None:
        """Discard the state in memory. The next `assign` reads it from disk again."""
        for id, consumer in self._by_id.items():
            consumer.node = None
            self._cancel_expiry(id)
        self.by_input, self._by_id, self._by_run = {}, {}, {}

    def on_start(self, run: Run, consumer: Consumer) -> None:
        self._by_run[run.id] = consumer

    def _on_commit(self, run: Run, _: Result) -> None:
        if consumer := self._by_run.get(run.id):
            if is_gone := run.id not in self._engine.dispatcher.live:
                del self._by_run[run.id]
            consumer.observe(run, is_gone=is_gone)

    def _consumer(self, id: str) -> Consumer:
        if id not in self._by_id:
            self._by_id[id] = Consumer(self._engine, id, self)
        return self._by_id[id]

    def _orphan(self, id: str) -> None:
        engine, consumer = self._engine, self._consumer(id)
        consumer.node = None
        if not consumer.backlog.count:
            self._forget(id)
        elif id not in self._expiries:
            text = "%s was removed while %d messages waited for it. They run if it is back within %d hours."
            log.warning(text, engine.state.get(self._scope, id)[0], consumer.backlog.count, _ORPHAN_HOURS)
            due = engine.clock.now() + _ORPHAN_HOURS * 3600
            self._expiries[id] = engine.clock.call_at(due, lambda: engine.background(self._discard(id)))

    async def _discard(self, id: str) -> None:
        engine, consumer = self._engine, self._by_id[id]
        backlog, reason = (
            consumer.backlog,
            f"{engine.state.get(self._scope, id)[0]} was removed while they waited",
        )
        with suppress(HeadraceError):
            for device in list(backlog.devices):
                while device in backlog.devices and not consumer.node and engine.is_serving:
                    backlog.remove_oldest(device)
                    self.on_drop(1, reason)
                    if backlog.count % _DELETIONS_PER_COMMIT == 0:
                        await engine.journal.commit()
            if not backlog.count and not consumer.node:
                self._forget(id)

    def _forget(self, id: str) -> None:
        self._engine.state.delete(self._scope, id)
        self._by_id.pop(id, None)
        self._cancel_expiry(id)

    def _cancel_expiry(self, id: str) -> None:
        if timer := self._expiries.pop(id, None):
            timer.cancel()
