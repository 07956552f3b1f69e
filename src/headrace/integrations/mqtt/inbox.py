"""Routes incoming messages to inputs, and acknowledges each, in order, once it is on disk."""

import asyncio
import logging
from collections import Counter
from functools import lru_cache

import mqtt5

from headrace.common import limits
from headrace.engine.core import Engine
from headrace.integrations.mqtt.ack_queue import AckQueue
from headrace.integrations.mqtt.backlog import QueuedMessage
from headrace.integrations.mqtt.connection import Connection
from headrace.integrations.mqtt.consumer import LATE_SECONDS
from headrace.integrations.mqtt.consumers import Consumers
from headrace.integrations.mqtt.drop_detection import PROBE_TOPIC, DropDetector
from headrace.integrations.mqtt.inputs import Input
from headrace.integrations.mqtt.topics import overlap

log = logging.getLogger("headrace")
UNSTORED_BYTES = 32 * limits.MIB
"""After this many bytes have been read, reading pauses until the next commit."""
_QUEUE_WAS_FULL = (
    "its queue for Headrace was full, or they expired there. In Mosquitto, raise max_queued_messages"
)

Acknowledgement = mqtt5.PubAckPacket | mqtt5.PubRecPacket


class Inbox:
    acks: AckQueue
    _connection: Connection
    """`acks` and `_connection` belong to the latest connection."""

    def __init__(self, engine: Engine, broker: str) -> None:
        self._engine = engine
        self._broker = broker
        self._scope = f"mqtt-received:{broker}"
        """Holds, for each QoS 2 message that the broker may send again, the inputs that have received it."""
        self.inputs: dict[str, Input] = {}
        self.consumers = Consumers(engine, broker, self._acknowledge_if_room, self._drop)
        self.drop_detector = DropDetector()
        self.wants_retained: set[str] = set()
        self.is_catching_up = False
        """True while the broker may be sending old messages that it kept for this session."""
        self.has_missed = False
        """True if messages were left unacknowledged. The broker sends them again only on a new connection."""
        self.received = self.acknowledged = 0
        self.dropped = Counter(headrace=0, broker=0)
        self._due: list[Acknowledgement] = []
        """Acknowledgements in order of arrival. They are held while a backlog is full, so that the broker stops
        sending.
        """
        self._expected: set[int] = set()
        """The ids of messages that were stored but not acknowledged when the last connection was lost. They come again.
        """
        self._held_at = 0.0
        self._unstored = 0
        self._unstored_inputs: set[Input] = set()
        self._inputs_have_changed = False
        self.inputs_for = lru_cache(maxsize=20_000)(self._match)

    @property
    def full_inputs(self) -> list[str]:
        return [
            id
            for id, consumer in self.consumers.by_input.items()
            if consumer.backlog.count and consumer.is_full
        ]

    def add(self, node: Input) -> None:
        self.inputs[node.id] = node
        self._note_change()

    def remove(self, node: Input) -> None:
        self.inputs.pop(node.id, None)
        self._note_change()
        if self.acknowledged:
            self.acks.flush()
        if self._engine.journal.failure:
            self.has_missed = True
            self.consumers.reset()
            self._due, self._expected = [], set()
            self._unstored_inputs.clear()

    def begin(self, connection: Connection, is_resumed: bool) -> None:
        unanswered = [*self._due, *(self.acks.undelivered if self.acknowledged else ())]
        self._connection, self.is_catching_up, self.has_missed = connection, is_resumed, False
        self.acks = AckQueue(self._engine.journal, connection, self._unstored_inputs)
        self.drop_detector.begin()
        self.wants_retained = set(self.inputs)
        coming_again = {each.packet_id for each in unanswered if isinstance(each, Acknowledgement)}
        self._expected = self._expected | coming_again if is_resumed else set()
        self._due, self._unstored = [], 0
        if not is_resumed:
            for packet_id in list(self._engine.state.scope(self._scope)):
                self._engine.state.delete(self._scope, packet_id)

    def receive(self, packets: list[mqtt5.PublishPacket]) -> bool:
        if self.has_missed or not self._engine.is_serving:
            self.has_missed = True
            return False
        self._update_consumers()
        self.received += len(packets)
        if missing := self.drop_detector.count(packets):
            self._drop(missing, _QUEUE_WAS_FULL, by="broker")
        inputs_for, consumers, unstored_inputs, due = (
            self.inputs_for,
            self.consumers.by_input,
            self._unstored_inputs,
            self._due,
        )
        now, qos = self._engine.clock.now(), 0
        published_at = None if self.is_catching_up or self._connection.seconds_behind > LATE_SECONDS else now
        # Messages that the broker had to hold back have an unknown age.
        qos_published_at = None if due or 0 <= now - self._held_at < LATE_SECONDS else published_at
        for packet in packets:
            topic, retain, qos, at = packet.topic, packet.retain, 0, published_at
            nodes = inputs_for(topic)
            if packet_id := packet.packet_id:
                qos, at = packet.qos.value, qos_published_at
                due.append(mqtt5.PubAckPacket(packet_id) if qos == 1 else mqtt5.PubRecPacket(packet_id))
                if packet_id in self._expected:
                    self._expected.remove(packet_id)
                    if packet.duplicate:
                        continue
                if qos == 2:
                    nodes = self._record_receivers(nodes, packet)
            if retain:
                self.received -= topic == PROBE_TOPIC and not nodes
                nodes, at = [node for node in nodes if node.id in self.wants_retained], None
            for node in nodes:
                if message := node.take(topic, payload := packet.payload, qos, retain, at):
                    consumers[node.id].submit(
                        node, QueuedMessage(message, len(payload), now), is_confirmed=qos > 0
                    )
                    self._unstored += len(payload)
                elif qos == 1:
                    unstored_inputs.add(node)
                elif packet_id:
                    node.store()  # Store it in the same commit that records the QoS 2 message as received.
        self._acknowledge_if_room(is_fresh=True)
        if self._unstored > UNSTORED_BYTES:
            self._wait_for_disk(self._connection)
        return not qos or self.acks.can_wait

    def release(self, packet_id: int) -> None:
        self._engine.state.delete(self._scope, str(packet_id))
        self.acks.add([mqtt5.PubCompPacket(packet_id)])

    def _note_change(self) -> None:
        """Schedule an update of the consumers.

        It is deferred, because a deploy removes all inputs and then adds the new ones.
        """
        self.inputs_for.cache_clear()
        if not self._inputs_have_changed:
            asyncio.get_running_loop().call_soon(self._update_consumers)
        self._inputs_have_changed = True

    def _update_consumers(self) -> None:
        if self._inputs_have_changed and self._engine.is_serving:
            self.consumers.assign(self.inputs.values())
            self._acknowledge_if_room()
        self._inputs_have_changed = False

    def _match(self, topic: str) -> list[Input]:
        return [node for node in self.inputs.values() if overlap(node.subscription[0], topic)]

    def _record_receivers(self, nodes: list[Input], packet: mqtt5.PublishPacket) -> list[Input]:
        """Return the inputs that have not received this QoS 2 message yet, and record in the next commit that
        they have.
        """
        state, name = self._engine.state, str(packet.packet_id)
        have_it = state.get(self._scope, name, ()) if packet.duplicate else ()
        nodes = [node for node in nodes if node.id not in have_it]
        state.set(self._scope, name, [*have_it, *(node.id for node in nodes)])
        return nodes

    def _acknowledge_if_room(self, *, is_fresh: bool = False) -> None:
        if self._due and not self.full_inputs:
            if not is_fresh:
                self._held_at = self._engine.clock.now()
            self.acknowledged += len(self._due)
            self.acks.add([*self._due])
            self._due = []

    def _wait_for_disk(self, connection: Connection) -> None:
        self._unstored = 0
        connection.pause(True)
        self._engine.journal.after_commit(lambda: connection.pause(False))

    def _drop(self, count: int, reason: str, by: str = "headrace") -> None:
        before, total = self.dropped[by], self.dropped[by] + count
        self.dropped[by] = total
        if not before or len(str(total)) > len(str(before)):
            text = (
                "has dropped %d messages so far" if by == "broker" else "sent %d messages that were dropped"
            )
            log.warning(f'Broker "%s" {text}: %s.', self._broker, total, reason)
