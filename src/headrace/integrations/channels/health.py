"""How each channel is doing. In a cluster, the process that holds the outbox answers."""

import logging
from typing import Literal

from typing_extensions import TypedDict

from headrace.engine import operator
from headrace.engine.backend import Backend
from headrace.engine.core import Engine
from headrace.engine.inquiries import UNANSWERED, Inquiries
from headrace.store import chat_queries

log = logging.getLogger("headrace")
Direction = Literal["receiving", "sending"]


class ChannelStatus(TypedDict):
    name: str
    kind: str
    link: str | None
    """The chat page of a web channel. It is only a path if the server does not know its own address."""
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
    faults, counts = await _faults(engine), await chat_queries.count_outbox(engine.store.database)
    url = (engine.url or "").rstrip("/")
    return [
        {
            "name": name,
            "kind": written.kind,
            "link": f"{url}/channels/{name}" if written.kind == "web" else None,
            "healthy": name not in faults,
            "error": faults.get(name),
            "queued": counts[name, "queued"] + counts[name, "sending"],
            "failed": counts[name, "failed"],
            "unknown": counts[name, "unknown"],
        }
        for name, written in engine.settings.channels.items()
    ]


async def channel_faults(engine: Backend) -> list[str]:
    """For a health check: a sentence for each channel that cannot receive or send. It never raises."""
    faults = await _faults(engine) if engine.settings.channels else {}
    return [f'Channel "{name}": {fault}' for name, fault in faults.items()]


async def _faults(engine: Backend) -> dict[str, str]:
    faults = await engine.service(Inquiries).ask(faults_by_channel)
    return dict.fromkeys(engine.settings.channels, UNANSWERED) if faults is None else faults


@operator.command
async def faults_by_channel(engine: Engine) -> dict[str, str]:
    if not engine.is_serving:
        return dict.fromkeys(engine.settings.channels, "No server is running.")
    health = engine.service(Health)
    return {name: fault for name in engine.settings.channels if (fault := health.fault(name))}
