"""Turns one input's messages into runs: at once if there is room, and otherwise from its backlog, device by device."""

from collections import OrderedDict
from typing import Protocol

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine.core import Engine
from headrace.engine.run import Run
from headrace.integrations.mqtt.backlog import Backlog, Waiting
from headrace.integrations.mqtt.inputs import Input
from headrace.integrations.mqtt.load import Load

WAITING_MESSAGES = 1_000_000
WAITING_DEVICES = 100_000
WAITING_BYTES = 1024 * limits.MIB
WAITING_AT_QOS_0 = 100_000
LATE_SECONDS = 1
_RETRY_SECONDS = 0.25
_REFUSALS_IN_A_ROW = 100
"""After so many, it is the whole flow that has no room, and the other devices need not be tried."""


class Listener(Protocol):
    def on_start(self, run: Run, intake: "Intake") -> None: ...
    def on_room(self) -> None: ...
    def on_drop(self, count: int, reason: str) -> None: ...


class Intake:
    """Each device's messages start in order. Devices take turns, and those with no run at work go first."""

    node: Input | None = None
    """None while no live input owns the backlog."""

    def __init__(self, engine: Engine, id: str, listener: Listener) -> None:
        self._engine = engine
        self._listener = listener
        self.backlog = Backlog(engine, id)
        self._load = Load()
        self._idle: OrderedDict[str, None] = OrderedDict.fromkeys(self.backlog.devices)
        self._busy: OrderedDict[str, None] = OrderedDict()
        """Both hold devices that wait for room, in the order of their turns."""
        self._refused: dict[str, None] = {}
        """Devices for which the engine had no room just now."""
        self._is_draining = False

    @property
    def is_full(self) -> bool:
        backlog = self.backlog
        return (
            backlog.count >= WAITING_MESSAGES
            or backlog.size >= WAITING_BYTES
            or len(backlog.devices) >= WAITING_DEVICES
        )

    def offer(self, node: Input, waiting: Waiting, *, is_confirmed: bool) -> None:
        """After the next commit, the message is on disk: as a run, or in the backlog."""
        device, backlog, load = node.device_of(waiting.message), self.backlog, self._load
        is_idle = load.is_idle(device)
        is_next = device not in backlog.devices and not self._idle and not load.has_its_share(device)
        if is_next and load.has_room(for_idle_device=is_idle) and self._start(node, device, waiting):
            return
        is_crowded = backlog.count >= WAITING_AT_QOS_0 and device in backlog.devices
        if not is_confirmed and (is_crowded or self.is_full):
            self._listener.on_drop(1, f"{node.id} cannot keep up, and QoS 0 cannot be held back")
            if not backlog.may_drop_oldest(device):
                return
            backlog.remove_oldest(device)
        backlog.append(device, waiting, node.customer_of(waiting.message), is_confirmed=is_confirmed)
        self._line_up(device)
        self.resume()

    def observe(self, run: Run, *, is_gone: bool) -> None:
        """One of its runs has been committed."""
        device = self._load.update(run.id, is_gone=is_gone, is_asleep=run.is_launched and not run.busy)
        if self.backlog.count:
            self._line_up(device)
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
                except HeadraceError:  # The database is away.
                    return self._retry_later(device)
                if not (self.node and self._engine.is_serving):
                    return None
                if waiting and self._start(self.node, device, waiting):
                    self.backlog.remove_oldest(device)
                    self._listener.on_room()
                refusals = refusals + 1 if device in self._refused else 0
                self._leave_line(device)
                self._line_up(device)
        finally:
            self._is_draining = False

    def _next_device(self) -> str | None:
        if self.node and self._engine.is_serving:
            for line in (self._idle, self._busy):
                if line and self._load.has_room(for_idle_device=line is self._idle):
                    return next(iter(line))
        return None

    def _start(self, node: Input, device: str, waiting: Waiting) -> bool:
        """Returns whether the message is dealt with."""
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

    def _line_up(self, device: str) -> None:
        load = self._load
        if device not in self.backlog.devices or device in self._refused or load.has_its_share(device):
            return self._leave_line(device)
        line = self._idle if load.is_idle(device) else self._busy
        if device not in line:
            self._leave_line(device)
            line[device] = None
        return None

    def _leave_line(self, device: str) -> None:
        self._idle.pop(device, None)
        self._busy.pop(device, None)

    def _retry_later(self, device: str) -> None:
        if not self._refused:
            self._engine.clock.call_at(self._engine.clock.now() + _RETRY_SECONDS, self._retry)
        self._refused[device] = None
        self._leave_line(device)

    def _retry(self) -> None:
        devices, self._refused = self._refused, {}
        for device in devices:
            self._line_up(device)
        self.resume()
