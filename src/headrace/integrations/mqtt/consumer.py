"""Turns one input's messages into runs: at once if there is capacity, and otherwise later, from its backlog."""

from collections import OrderedDict
from typing import Protocol

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine.core import Engine
from headrace.engine.run import Run
from headrace.integrations.mqtt.backlog import Backlog, QueuedMessage
from headrace.integrations.mqtt.inputs import Input
from headrace.integrations.mqtt.load import RunLoad

WAITING_MESSAGES = 1_000_000
WAITING_DEVICES = 100_000
WAITING_BYTES = 1024 * limits.MIB
WAITING_AT_QOS_0 = 100_000
LATE_SECONDS = 1
_RETRY_SECONDS = 0.25
_REFUSALS_IN_A_ROW = 100
"""After this many refusals in a row, the whole flow is taken to be full, and the other devices are not tried."""


class Listener(Protocol):
    def on_start(self, run: Run, consumer: "Consumer") -> None: ...
    def on_room(self) -> None: ...
    def on_drop(self, count: int, reason: str) -> None: ...


class Consumer:
    """Starts each device's messages in order. Devices take turns, and those with no active run go first."""

    node: Input | None = None
    """The input that owns the backlog, or None while no live input does."""

    def __init__(self, engine: Engine, id: str, listener: Listener) -> None:
        self._engine = engine
        self._listener = listener
        self.backlog = Backlog(engine, id)
        self._load = RunLoad()
        self._idle: OrderedDict[str, None] = OrderedDict.fromkeys(self.backlog.devices)
        self._busy: OrderedDict[str, None] = OrderedDict()
        """`_idle` and `_busy` hold the devices that wait for capacity, in the order in which they are served."""
        self._refused: dict[str, None] = {}
        """Devices whose last run the engine refused. They are tried again after a short delay."""
        self._is_draining = False

    @property
    def is_full(self) -> bool:
        backlog = self.backlog
        return (
            backlog.count >= WAITING_MESSAGES
            or backlog.size >= WAITING_BYTES
            or len(backlog.devices) >= WAITING_DEVICES
        )

    def submit(self, node: Input, waiting: QueuedMessage, *, is_confirmed: bool) -> None:
        """Start a run for the message, or add it to the backlog. Either way, it is on disk after the next commit."""
        device, backlog, load = node.device_of(waiting.message), self.backlog, self._load
        is_idle = load.is_idle(device)
        is_next = device not in backlog.devices and not self._idle and not load.is_at_session_limit(device)
        if is_next and load.has_room(for_idle_device=is_idle) and self._start(node, device, waiting):
            return
        is_crowded = backlog.count >= WAITING_AT_QOS_0 and device in backlog.devices
        if not is_confirmed and (is_crowded or self.is_full):
            self._listener.on_drop(1, f"{node.id} cannot keep up, and QoS 0 cannot be held back")
            if not backlog.may_drop_oldest(device):
                return
            backlog.remove_oldest(device)
        backlog.append(device, waiting, node.customer_of(waiting.message), is_confirmed=is_confirmed)
        self._enqueue(device)
        self.resume()

    def observe(self, run: Run, *, is_gone: bool) -> None:
        """Update the load after one of this input's runs has been committed."""
        device = self._load.update(run.id, is_gone=is_gone, is_asleep=run.is_launched and not run.busy)
        if self.backlog.count:
            self._enqueue(device)
            self.resume()

    def resume(self) -> None:
        if not self._is_draining and self._next_device():
            self._is_draining = True
            self._engine.background(self._drain())

    async def _drain(self) -> None:
        refusals = 0
        try:
            while refusals < _REFUSALS_IN_A_ROW and (device := self._next_device()):
                try:
                    waiting = await self.backlog.oldest(device)
                except HeadraceError:  # The database is unavailable.
                    return self._retry_later(device)
                if not (self.node and self._engine.is_serving):
                    return None
                if waiting and self._start(self.node, device, waiting):
                    self.backlog.remove_oldest(device)
                    self._listener.on_room()
                refusals = refusals + 1 if device in self._refused else 0
                self._dequeue(device)
                self._enqueue(device)
        finally:
            self._is_draining = False

    def _next_device(self) -> str | None:
        if self.node and self._engine.is_serving:
            for queue in (self._idle, self._busy):
                if queue and self._load.has_room(for_idle_device=queue is self._idle):
                    return next(iter(queue))
        return None

    def _start(self, node: Input, device: str, waiting: QueuedMessage) -> bool:
        """Try to start a run. Returns False if the message must be tried again later."""
        message, size, arrived = waiting
        is_late = abs(self._engine.clock.now() - arrived) > LATE_SECONDS
        try:
            run = node.admit(self._engine, message | {"queued": True} if is_late else message, arrived)
        except HeadraceError as error:
            if error.transient:
                self._retry_later(device)
                return False
            self._listener.on_drop(1, f"{node.id} cannot start a run: {error.message.rstrip('.')}")
        else:
            self._load.add(run.id, device, size)
            self._listener.on_start(run, self)
        return True

    def _enqueue(self, device: str) -> None:
        load = self._load
        if device not in self.backlog.devices or device in self._refused or load.is_at_session_limit(device):
            return self._dequeue(device)
        queue = self._idle if load.is_idle(device) else self._busy
        if device not in queue:
            self._dequeue(device)
            queue[device] = None
        return None

    def _dequeue(self, device: str) -> None:
        self._idle.pop(device, None)
        self._busy.pop(device, None)

    def _retry_later(self, device: str) -> None:
        if not self._refused:
            self._engine.clock.call_at(self._engine.clock.now() + _RETRY_SECONDS, self._retry)
        self._refused[device] = None
        self._dequeue(device)

    def _retry(self) -> None:
        devices, self._refused = self._refused, {}
        for device in devices:
            self._enqueue(device)
        self.resume()
