"""Queues outgoing acknowledgements. They are sent in order, each after the commit that stores its message."""

import asyncio
from collections import deque

import mqtt5

from headrace.engine.journal import Journal
from headrace.integrations.mqtt.connection import Connection
from headrace.integrations.mqtt.inputs import Input

DEFAULT_WINDOW = 20
"""How many unacknowledged messages a broker allows, unless it states another number."""
WANTED_WINDOW = 60_000
"""How many unacknowledged messages Headrace asks a broker to allow. Mosquitto drops messages that fit neither in
this window nor in its queue of 1,000. The rest of the 65,535 packet ids are left for that queue.
"""
_MAX_BATCH = 2048
_SECONDS_PER_SLOT = 0.0001
"""The larger a broker's window, the longer acknowledgements can be batched before the broker has to wait for them."""
_LONGEST_WAIT = 0.05


class AckQueue:
    """Under load, acknowledgements are batched for a moment, so that one commit serves many messages."""

    def __init__(self, journal: Journal, connection: Connection, unstored_inputs: set[Input]) -> None:
        # After this journal has failed, nothing on this connection may be acknowledged.
        self._journal = journal
        self._connection = connection
        self._unstored_inputs = unstored_inputs
        """The inputs whose caches must be stored before the next acknowledgements are sent."""
        self._batch: list[mqtt5.Packet] = []
        self._flushed: deque[list[mqtt5.Packet]] = deque()
        """Batches that wait for their commit, or that were not sent because the connection was lost."""
        self._unsent = 0
        self._window = 0
        """The most messages that were ever unacknowledged at once. The broker never states its real window."""
        self._timer: asyncio.TimerHandle | None = None

    @property
    def can_wait(self) -> bool:
        return self._window > 2 * DEFAULT_WINDOW

    @property
    def undelivered(self) -> list["mqtt5.Packet"]:
        """The unsent acknowledgements. Headrace has accepted their messages, but the broker will send them again."""
        batches = () if self._journal.failure else (*self._flushed, self._batch)
        return [packet for batch in batches for packet in batch]

    def add(self, packets: list["mqtt5.Packet"]) -> None:
        self._batch += packets
        self._unsent += len(packets)
        self._window = max(self._window, self._unsent)
        if not self.can_wait or len(self._batch) >= _MAX_BATCH:
            self.flush()
        elif not self._timer:
            seconds = min(self._window * _SECONDS_PER_SLOT, _LONGEST_WAIT)
            self._timer = asyncio.get_running_loop().call_later(seconds, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        packets, self._batch, self._timer = self._batch, [], None
        if packets and not self._journal.failure:
            while self._unstored_inputs:
                self._unstored_inputs.pop().store()
            self._flushed.append(packets)
            self._journal.after_commit(lambda: self._send(packets))

    def _send(self, packets: list["mqtt5.Packet"]) -> None:
        if not self._connection.loss:
            self._flushed.remove(packets)
            self._unsent -= len(packets)
            self._connection.send(packets)
