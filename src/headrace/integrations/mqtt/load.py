"""Counts one input's runs in memory, by device, to decide whether another run may start."""

from dataclasses import dataclass, field

from headrace.common import limits
from headrace.integrations.mqtt.inputs import SESSION

RUNS_AT_ONCE = 500
RUNNING_BYTES = 32 * limits.MIB
RUNS_OF_A_SESSION = 10
"""Only one run of a session can proceed at a time, so more would use capacity and gain nothing."""


@dataclass(slots=True)
class _DeviceLoad:
    runs: int = 0
    asleep: set[int] = field(default_factory=set)

    @property
    def count(self) -> int:
        """The device's runs, less one if any sleeps.

        That one may be a watchdog that waits for the device's next message.
        """
        return self.runs - bool(self.asleep)


class RunLoad:
    def __init__(self) -> None:
        self._runs: dict[int, tuple[str, int]] = {}
        """The device and the payload's size, by run id."""
        self._devices: dict[str, _DeviceLoad] = {}
        self._count = self._bytes = 0

    def is_idle(self, device: str) -> bool:
        return device not in self._devices or not self._devices[device].count

    def is_at_session_limit(self, device: str) -> bool:
        load = self._devices.get(device)
        return load is not None and load.count >= RUNS_OF_A_SESSION and device.startswith(SESSION)

    def has_room(self, *, for_idle_device: bool) -> bool:
        """Whether another run may start.

        The limits are doubled for idle devices, so that busy ones cannot starve them.
        """
        factor = 2 if for_idle_device else 1
        return self._count < factor * RUNS_AT_ONCE and self._bytes < factor * RUNNING_BYTES

    def add(self, run_id: int, device: str, size: int) -> None:
        self._runs[run_id] = device, size
        if device not in self._devices:
            self._devices[device] = _DeviceLoad()
        self._devices[device].runs += 1
        self._count += 1
        self._bytes += size

    def update(self, run_id: int, *, is_gone: bool, is_asleep: bool) -> str:
        """Update the state of a run, and return its device."""
        device, size = self._runs[run_id]
        load = self._devices[device]
        self._count -= load.count
        if is_asleep and not is_gone:
            load.asleep.add(run_id)
        else:
            load.asleep.discard(run_id)
        if is_gone:
            del self._runs[run_id]
            load.runs -= 1
            self._bytes -= size
        self._count += load.count
        if not load.runs:
            del self._devices[device]
        return device
