"""Finds the messages that a broker has dropped, which MQTT itself never reports.

Mosquitto numbers each message for a client before it sees whether the client's queue has room. So what it drops at
QoS 1 or 2 leaves a gap in the packet ids. Other brokers leave no gaps, or use ids again, which is told apart here.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import mqtt5

from headrace.integrations.mqtt.connection import Connection

PROBE_TOPIC = "$SYS/broker/version"
_IDS = 65535
_PROOF = 100
"""A broker that has used this many ids in a row counts upwards. A full queue is longer than that."""
_QUIET_SECONDS = 1
_ANSWER_SECONDS = 10


class Gaps:
    _may_probe = True

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        """For each new connection."""
        self._last = self._in_a_row = self._seen = 0
        self._counts_upwards: bool | None = None

    def count(self, packets: list[mqtt5.PublishPacket]) -> int:
        """How many messages are missing before and among these."""
        ids = [id for packet in packets if (id := packet.packet_id) and not packet.duplicate]
        missing, last, in_a_row = 0, self._last, self._in_a_row
        for id in ids:
            if id != last + 1 and last and (skipped := (id - last - 1) % _IDS):
                if self._counts_upwards is None and id <= last and skipped > _IDS // 2:
                    self._counts_upwards = False
                elif self._counts_upwards is None and in_a_row >= _PROOF:
                    self._counts_upwards = True
                missing, in_a_row = missing + (skipped if self._counts_upwards else 0), 0
            last, in_a_row = id, in_a_row + 1
        self._last, self._in_a_row = last, in_a_row
        self._seen += len(ids)
        return missing

    async def probe_after_bursts(
        self, connection: Connection, is_subscribed: Callable[[str], object]
    ) -> None:
        """If the end of a burst was dropped, only the next message shows it. So ask for a retained one."""
        burst = 0
        while self._may_probe:
            before = self._seen
            await asyncio.sleep(_QUIET_SECONDS)
            if self._seen != before:
                burst += self._seen - before
                continue
            may_count = self._in_a_row >= _PROOF if self._counts_upwards is None else self._counts_upwards
            if burst >= _PROOF and may_count and not is_subscribed(PROBE_TOPIC):
                await self._probe(connection)
            burst = 0

    async def _probe(self, connection: Connection) -> None:
        self._may_probe = False  # For good, if the broker hangs up or does not answer.
        wish = mqtt5.TopicFilter(PROBE_TOPIC, max_qos=mqtt5.QoS.AT_LEAST_ONCE)
        with suppress(ConnectionError, TimeoutError):
            await connection.request(mqtt5.SubscribePacket(connection.new_id(), [wish]), _ANSWER_SECONDS)
            await connection.request(
                mqtt5.UnsubscribePacket(connection.new_id(), [PROBE_TOPIC]), _ANSWER_SECONDS
            )
            self._may_probe = True
