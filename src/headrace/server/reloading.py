"""`serve --reload`: deploys whenever a flow, playbook or tool is saved."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import watchfiles

from headrace.common.errors import HeadraceError
from headrace.project.layout import SETTINGS_FILE
from headrace.runtime import Agent

log = logging.getLogger("headrace")
_WATCHED = ("flows", "playbooks", "tools", SETTINGS_FILE)


@asynccontextmanager
async def reloading(agent: Agent) -> AsyncIterator[None]:
    stopping = asyncio.Event()
    task = asyncio.create_task(_deploy_on_change(agent, stopping))
    try:
        yield
    finally:
        stopping.set()
        await task


async def _deploy_on_change(agent: Agent, stopping: asyncio.Event) -> None:
    root, default_filter = agent.project.root, watchfiles.DefaultFilter()

    def is_watched(change: watchfiles.Change, path: str) -> bool:
        return any(Path(path).is_relative_to(root / name) for name in _WATCHED) and default_filter(
            change, path
        )

    async for _ in watchfiles.awatch(root, watch_filter=is_watched, stop_event=stopping):
        try:
            deployment = await agent.deploy()
        except HeadraceError as error:
            log.error("%s", error.message)
            continue
        deployment.report(with_warnings=True)
        log.info("Deployed. Live: %s.", ", ".join(deployment.flows) or "no flows")
