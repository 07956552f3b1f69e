"""Acknowledgements on their way out. Each leaves in its turn, after the commit that holds its message."""

import asyncio

import mqtt5

from headrace.engine.core import Engine
from headrace.mqtt.connection import Connection
from headrace.mqtt.inputs import Input

USUAL_WINDOW = 20
"""How many unconfirmed messages a broker allows, unless it says otherwise."""
_LULL_SECONDS = 0.003
_MOST_LULLS = 15


class Answers:
    """In a stream, they gather until it pauses, so that a topic is written once for many of its readings."""

    def __init__(self, engine: Engine, connection: Connection, takers: set[Input]) -> None:
        self._engine = engine
        self._journal = engine.journal  # Once that has failed, nothing on this connection may be answered.
        self._connection = connection
        self._takers = takers
        """The inputs whose caches must be stored first."""
        self._gathered: list[mqtt5.Packet] = []
        self._unsent = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, packets: list["mqtt5.Packet"]) -> None:
        self._gathered += packets
        self._unsent += len(packets)
        if self._timer:
            return
        if self._unsent > 2 * USUAL_WINDOW:  # So the broker is not waiting for each few.
            self._gather(0, _MOST_LULLS)
        else:
            self.flush()

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        packets, self._gathered, self._timer = self._gathered, [], None
        if packets and not self._journal.failure:
            while self._takers:
                self._takers.pop().store(self._engine)
            self._journal.after_commit(lambda: self._send(packets))

    def _gather(self, had: int, lulls: int) -> None:
        if lulls and (count := len(self._gathered)) > had:
            self._timer = asyncio.get_running_loop().call_later(_LULL_SECONDS, self._gather, count, lulls - 1)
        else:
            self.flush()

    def _send(self, packets: list["mqtt5.Packet"]) -> None:
        self._unsent -= len(packets)
        self._connection.send(packets)
