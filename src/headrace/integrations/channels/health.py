"""How each channel is doing. In a cluster, the process that holds the outbox answers."""

import logging
from typing import Literal

from typing_extensions import TypedDict

from headrace.engine import operator
from headrace.engine.backend import Backend
from headrace.engine.core import Engine
from headrace.store import chat_queries

log = logging.getLogger("headrace")
Direction = Literal["receiving", "sending"]


class ChannelStatus(TypedDict):
    name: str
    kind: str
    healthy: bool
    error: str | None
    queued: int
    failed: int
    unknown: int
    """How many messages were cut off while they were being sent, so that they may or may not have arrived."""


class Health:
    """The present fault of each channel, in each direction."""

    def __init__(self, engine: Backend) -> None:
        self._scrub = engine.secrets.scrub_for_log
        self._faults: dict[tuple[str, Direction], str] = {}

    def set(self, channel: str, direction: Direction, fault: str | None) -> None:
        earlier = self._faults.pop((channel, direction), None)
        if fault:
            fault = self._faults[channel, direction] = self._scrub(fault)
        if fault and not earlier:
            log.warning('The channel "%s" is not %s. %s', channel, direction, fault)
        elif earlier and not fault:
            log.warning('The channel "%s" is %s again.', channel, direction)

    def fault(self, channel: str) -> str | None:
        return self._faults.get((channel, "receiving")) or self._faults.get((channel, "sending"))

    async def close(self) -> None:
        """It holds nothing to close."""


async def channels(engine: Backend) -> list[ChannelStatus]:
    if not engine.settings.channels:
        return []
    faults, counts = await faults_by_channel(engine), await chat_queries.count_outbox(engine.store.database)
    return [
        {
            "name": name,
            "kind": written.kind,
            "healthy": name not in faults,
            "error": faults.get(name),
            "queued": counts[name, "queued"] + counts[name, "sending"],
            "failed": counts[name, "failed"],
            "unknown": counts[name, "unknown"],
        }
        for name, written in engine.settings.channels.items()
    ]


@operator.command
async def faults_by_channel(engine: Engine) -> dict[str, str]:
    health = engine.service(Health)
    return {name: fault for name in engine.settings.channels if (fault := health.fault(name))}
