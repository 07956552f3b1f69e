"""Acknowledgements on their way out. Each leaves in its turn, after the commit that holds its message."""

import asyncio
from collections import deque

import mqtt5

from headrace.engine.journal import Journal
from headrace.integrations.mqtt.connection import Connection
from headrace.integrations.mqtt.inputs import Input

USUAL_WINDOW = 20
"""How many unconfirmed messages a broker allows, unless it says otherwise."""
WANTED_WINDOW = 60_000
"""How many it is asked to allow. Mosquitto drops what fits neither in this window nor in its queue of 1,000.

The rest of the 65,535 packet ids are left for that queue.
"""
_MOST_GATHERED = 2048
_SECONDS_PER_PLACE = 0.0001
"""The wider a broker's window, the longer answers may gather before it has to wait for them."""
_LONGEST_WAIT = 0.05


class AckQueue:
    """In a stream, they gather for a moment, so that one commit serves many."""

    def __init__(self, journal: Journal, connection: Connection, takers: set[Input]) -> None:
        self._journal = journal  # Once that has failed, nothing on this connection may be answered.
        self._connection = connection
        self._takers = takers
        """The inputs whose caches must be stored first."""
        self._gathered: list[mqtt5.Packet] = []
        self._flushed: deque[list[mqtt5.Packet]] = deque()
        """They wait for their commit, or the connection was lost before they could leave."""
        self._unsent = 0
        self._window = 0
        """The most that the broker has left unconfirmed. It never says how many it would."""
        self._timer: asyncio.TimerHandle | None = None

    @property
    def can_wait(self) -> bool:
        return self._window > 2 * USUAL_WINDOW

    @property
    def undelivered(self) -> list["mqtt5.Packet"]:
        """Those whose messages Headrace has taken, and the broker will send again."""
        batches = () if self._journal.failure else (*self._flushed, self._gathered)
        return [packet for batch in batches for packet in batch]

    def add(self, packets: list["mqtt5.Packet"]) -> None:
        self._gathered += packets
        self._unsent += len(packets)
        self._window = max(self._window, self._unsent)
        if not self.can_wait or len(self._gathered) >= _MOST_GATHERED:
            self.flush()
        elif not self._timer:
            seconds = min(self._window * _SECONDS_PER_PLACE, _LONGEST_WAIT)
            self._timer = asyncio.get_running_loop().call_later(seconds, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        packets, self._gathered, self._timer = self._gathered, [], None
        if packets and not self._journal.failure:
            while self._takers:
                self._takers.pop().store()
            self._flushed.append(packets)
            self._journal.after_commit(lambda: self._send(packets))

    def _send(self, packets: list["mqtt5.Packet"]) -> None:
        if not self._connection.loss:
            self._flushed.remove(packets)
            self._unsent -= len(packets)
            self._connection.send(packets)
