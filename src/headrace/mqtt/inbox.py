"""The way in: routes messages to inputs, holds back a flood, and acknowledges in order what is on disk."""

import logging
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache

import mqtt5

from headrace import limits
from headrace.engine.core import Engine
from headrace.engine.log import Result
from headrace.engine.run import Run
from headrace.errors import HeadraceError
from headrace.mqtt.answers import USUAL_WINDOW, Answers
from headrace.mqtt.connection import Connection
from headrace.mqtt.inputs import Input, Message
from headrace.mqtt.topics import overlap

log = logging.getLogger("headrace")
RUNS_AT_ONCE = 500
"""For each input. Later messages wait in its line."""
WAITING_MESSAGES = 100_000
"""For each input, at QoS 0. The protocol itself bounds the others, which are not acknowledged while they wait."""
LINE_BYTES = 32 * limits.MIB
"""Of an input's running payloads, and again of its waiting ones before any at QoS 0 is dropped."""
PAUSE_BYTES = 256 * limits.MIB
"""Of an input's waiting payloads. Past it, nothing more is read."""
_LATE_SECONDS = 1


@dataclass(slots=True)
class _Receipt:
    """For a message that needs a run. It is acknowledged once that has been admitted."""

    packet_id: int
    qos: int
    """0 once its session is gone, and with it the meaning of its id."""
    owed: int = 0
    """How many inputs have yet to admit the message."""


@dataclass(slots=True)
class _Waiting:
    message: Message
    size: int
    since: float
    receipt: _Receipt | None


@dataclass
class _Line:
    promised: deque[_Waiting] = field(default_factory=deque)
    droppable: deque[_Waiting] = field(default_factory=deque)
    waiting_bytes: int = 0
    running: dict[int, int] = field(default_factory=dict)
    running_bytes: int = 0

    def __len__(self) -> int:
        return len(self.promised) + len(self.droppable)

    def oldest(self) -> deque[_Waiting]:
        return min(filter(None, (self.promised, self.droppable)), key=lambda queue: queue[0].since)


class Inbox:
    answers: Answers
    """Those of the latest connection."""

    def __init__(self, engine: Engine, broker: str) -> None:
        self._engine = engine
        self._broker = broker
        self._scope = f"mqtt-received:{broker}"
        """For each QoS 2 message that the broker may still send again, the inputs that have it."""
        self.inputs: dict[str, Input] = {}
        self.wants_retained: set[str] = set()
        self.is_catching_up = False
        """The broker may be sending what it has kept for a long time."""
        self.has_missed = False
        """Messages went unanswered, and only a new connection brings them again."""
        self.received = self.acknowledged = self.dropped = 0
        self._connection: Connection | None = None
        self._due: list[mqtt5.Packet] = []
        """The acknowledgements that are not on their way yet, in the order of arrival."""
        self._receipts: deque[tuple[int, _Receipt]] = deque()
        """Each with its place among all acknowledgements, from which on it holds them up."""
        self._expected: dict[int, _Receipt] = {}
        """Messages that were still waiting when the last connection was lost, and that will come again."""
        self._lines: dict[str, _Line] = {}
        self._is_behind_until = 0.0
        """Acknowledgements have been withheld, so the broker may have kept messages back."""
        self._takers: set[Input] = set()
        self._retry_is_set = False
        self._inputs_for = lru_cache(maxsize=20_000)(self._match)
        engine.observers.append(self._on_commit)

    @property
    def waiting(self) -> int:
        return sum(map(len, self._lines.values()))

    def add(self, node: Input) -> None:
        self.inputs[node.id] = node
        self._lines.setdefault(node.id, _Line())
        self._inputs_for.cache_clear()

    def remove(self, node: Input) -> None:
        self.inputs.pop(node.id, None)
        self._inputs_for.cache_clear()
        if self._connection:
            self.answers.flush()
        if self._engine.journal.failure:
            self.has_missed = True
            self._lines.clear()
            self._takers.clear()

    def begin(self, connection: Connection, is_resumed: bool) -> None:
        self._connection, self.is_catching_up, self.has_missed = connection, is_resumed, False
        self._due.clear()
        self._receipts.clear()
        self.answers = Answers(self._engine.journal, connection, self._takers)
        self.wants_retained = set(self.inputs)
        waiting = [each.receipt for line in self._lines.values() for each in line.promised if each.receipt]
        self._expected = {each.packet_id: each for each in waiting if each.qos and is_resumed}
        if not is_resumed:
            for receipt in waiting:
                receipt.qos = 0
            for packet_id in list(self._engine.state.scope(self._scope)):
                self._engine.state.delete(self._scope, packet_id)

    def receive(self, packets: list[mqtt5.PublishPacket]) -> bool:
        engine, inputs_for, takers, due = self._engine, self._inputs_for, self._takers, self._due
        if self.has_missed or not engine.is_serving:
            self.has_missed = True
            return False
        self.received += len(packets)
        now, qos = engine.clock.now(), 0
        live = None if self.is_catching_up else now
        promised = None if now < self._is_behind_until else live
        for packet in packets:
            topic, retain, receipt, qos, at = packet.topic, packet.retain, None, 0, live
            nodes = inputs_for(topic)
            if packet_id := packet.packet_id:
                qos, at = packet.qos.value, promised
                due.append(mqtt5.PubAckPacket(packet_id) if qos == 1 else mqtt5.PubRecPacket(packet_id))
                if self._expected and (earlier := self._expected.pop(packet_id, None)) and packet.duplicate:
                    self._hold_last(earlier)
                    continue
                if qos == 2:
                    nodes = self._without_it(nodes, packet)
            if retain:
                nodes, at = [node for node in nodes if node.id in self.wants_retained], None
            for node in nodes:
                if message := node.take(topic, packet.payload, qos, retain, at):
                    if packet_id and not receipt:
                        self._hold_last(receipt := _Receipt(packet_id, qos))
                    self._line_up(node, _Waiting(message, len(packet.payload), now, receipt))
                elif qos == 1:
                    takers.add(node)
                elif packet_id:
                    node.store()  # In the commit which notes that it has come.
                    self._note_taken(packet_id, node)
        self._acknowledge()
        return not qos or self.answers.can_wait

    def release(self, packet_id: int) -> None:
        self._engine.state.delete(self._scope, str(packet_id))
        self.answers.add([mqtt5.PubCompPacket(packet_id)])

    def drain(self) -> None:
        """Admit what there is room for. What waits for an input that is gone has nowhere to go."""
        self._retry_is_set = False
        if not self._engine.is_serving:
            return
        for name in list(self._lines):
            if name in self.inputs:
                self._admit(self.inputs[name])
                continue
            line = self._lines.pop(name)
            self._drop(len(line), f"{name} was removed while they waited")
            for each in line.promised:
                if each.receipt:
                    each.receipt.owed -= 1
        self._acknowledge()

    def _match(self, topic: str) -> list[Input]:
        return [node for node in self.inputs.values() if overlap(node.subscription[0], topic)]

    def _without_it(self, nodes: list[Input], packet: mqtt5.PublishPacket) -> list[Input]:
        """A crash may have come after one input admitted a QoS 2 message, and before another did."""
        if not packet.duplicate:
            self._engine.state.delete(self._scope, str(packet.packet_id))
        have_it = self._engine.state.get(self._scope, str(packet.packet_id), ())
        return [node for node in nodes if node.id not in have_it]

    def _note_taken(self, packet_id: int, node: Input) -> None:
        state, name = self._engine.state, str(packet_id)
        state.set(self._scope, name, [*state.get(self._scope, name, ()), node.id])

    def _hold_last(self, receipt: _Receipt) -> None:
        self._receipts.append((self.acknowledged + len(self._due) - 1, receipt))

    def _line_up(self, node: Input, waiting: _Waiting) -> None:
        line = self._lines[node.id]
        line.waiting_bytes += waiting.size
        (line.promised if waiting.receipt else line.droppable).append(waiting)
        if waiting.receipt:
            waiting.receipt.owed += 1
        self._admit(node)
        while line.droppable and (len(line.droppable) > WAITING_MESSAGES or line.waiting_bytes > LINE_BYTES):
            line.waiting_bytes -= line.droppable.popleft().size
            self._drop(1, f"{node.id} cannot keep up, and QoS 0 cannot be held back")

    def _admit(self, node: Input) -> None:
        engine, line = self._engine, self._lines[node.id]
        while line and len(line.running) < RUNS_AT_ONCE and line.running_bytes < LINE_BYTES:
            queue = line.oldest()
            first = queue[0]
            is_late = engine.clock.now() - first.since > _LATE_SECONDS
            try:
                run = node.admit(engine, first.message | {"queued": True} if is_late else first.message)
            except HeadraceError:  # The engine or the session is full.
                if not self._retry_is_set:
                    self._retry_is_set = True
                    engine.clock.call_at(engine.clock.now() + 0.05, self.drain)
                return
            if is_late and first.receipt and len(self._due) >= USUAL_WINDOW:
                self._is_behind_until = engine.clock.now() + _LATE_SECONDS
            queue.popleft()
            line.running[run.id] = first.size
            line.running_bytes += first.size
            line.waiting_bytes -= first.size
            if receipt := first.receipt:
                receipt.owed -= 1
                if receipt.qos == 2:
                    self._note_taken(receipt.packet_id, node)

    def _on_commit(self, run: Run, _: Result) -> None:
        line = self._lines.get(run.trigger.id)
        if line is not None and run.id in line.running and run.id not in self._engine.dispatcher.live:
            line.running_bytes -= line.running.pop(run.id)
            if line and (node := self.inputs.get(run.trigger.id)):
                self._admit(node)
                self._acknowledge()

    def _acknowledge(self) -> None:
        receipts, due = self._receipts, self._due
        while receipts and not receipts[0][1].owed:
            receipts.popleft()
        if count := receipts[0][0] - self.acknowledged if receipts else len(due):
            self.acknowledged += count
            self.answers.add(due[:count])
            del due[:count]
        # The last resort, because the answers to our own publishes wait behind what is not read.
        if self._connection and (receipts or self._connection.is_paused):
            self._connection.pause(any(line.waiting_bytes > PAUSE_BYTES for line in self._lines.values()))

    def _drop(self, count: int, reason: str) -> None:
        if len(str(self.dropped + count)) > len(str(self.dropped)) or (count and not self.dropped):
            log.warning(
                'Broker "%s": %d messages dropped so far: %s.', self._broker, self.dropped + count, reason
            )
        self.dropped += count
