"""Detects messages that a broker has dropped, which MQTT itself never reports.

Mosquitto gives each message a packet id before it checks whether the client's queue has room. So a dropped QoS 1
or 2 message leaves a gap in the ids. Other brokers leave no gaps, or reuse ids, and reuse is not counted as a
gap.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import mqtt5

from headrace.integrations.mqtt.connection import Connection

PROBE_TOPIC = "$SYS/broker/version"
_IDS = 65535
_CONSECUTIVE_IDS = 100
"""After this many consecutive ids, the broker is known to count upwards. A full queue is longer than this."""
_QUIET_SECONDS = 1
_ANSWER_SECONDS = 10


class DropDetector:
    _may_probe = True

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        """Reset the counters for a new connection."""
        self._last = self._in_a_row = self._seen = 0
        self._counts_upwards: bool | None = None

    def count(self, packets: list[mqtt5.PublishPacket]) -> int:
        """Return how many messages are missing before and between these packets."""
        ids = [id for packet in packets if (id := packet.packet_id) and not packet.duplicate]
        missing, last, in_a_row = 0, self._last, self._in_a_row
        for id in ids:
            if id != last + 1 and last and (skipped := (id - last - 1) % _IDS):
                if self._counts_upwards is None and id <= last and skipped > _IDS // 2:
                    self._counts_upwards = False
                elif self._counts_upwards is None and in_a_row >= _CONSECUTIVE_IDS:
                    self._counts_upwards = True
                missing, in_a_row = missing + (skipped if self._counts_upwards else 0), 0
            last, in_a_row = id, in_a_row + 1
        self._last, self._in_a_row = last, in_a_row
        self._seen += len(ids)
        return missing

    async def probe_after_bursts(
        self, connection: Connection, is_subscribed: Callable[[str], object]
    ) -> None:
        """Request a retained message after each burst, because only a later message reveals that a burst's end
        was dropped.
        """
        burst = 0
        while self._may_probe:
            before = self._seen
            await asyncio.sleep(_QUIET_SECONDS)
            if self._seen != before:
                burst += self._seen - before
                continue
            may_count = (
                self._in_a_row >= _CONSECUTIVE_IDS if self._counts_upwards is None else self._counts_upwards
            )
            if burst >= _CONSECUTIVE_IDS and may_count and not is_subscribed(PROBE_TOPIC):
                await self._probe(connection)
            burst = 0

    async def _probe(self, connection: Connection) -> None:
        self._may_probe = False  # This stays false if the broker disconnects or does not answer.
        topic_filter = mqtt5.TopicFilter(PROBE_TOPIC, max_qos=mqtt5.QoS.AT_LEAST_ONCE)
        with suppress(ConnectionError, TimeoutError):
            await connection.request(
                mqtt5.SubscribePacket(connection.new_id(), [topic_filter]), _ANSWER_SECONDS
            )
            await connection.request(
                mqtt5.UnsubscribePacket(connection.new_id(), [PROBE_TOPIC]), _ANSWER_SECONDS
            )
            self._may_probe = True
