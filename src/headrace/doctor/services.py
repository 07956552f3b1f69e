"""The probes of everything but models."""

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.problems import errors_in
from headrace.doctor.probe import Check, Context, InconclusiveError, Probe
from headrace.integrations.browser.pool import BrowserPool, require_playwright
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.channel import Channel
from headrace.integrations.http.service import http
from headrace.integrations.mcp.servers import Servers
from headrace.integrations.mqtt.broker import broker
from headrace.knowledge.sources.folder import Folder
from headrace.nodes.actions.browser_task import BrowserTask
from headrace.nodes.actions.mcp_tool import McpTool
from headrace.runtime import require_cluster_extra


def _look_at(setting: str) -> str:
    return f"Look at {setting} in headrace.yaml."


def flows(context: Context) -> Iterator[Probe]:
    """A node with an error may be missing from the graph, so what it reaches would go untried."""

    async def report() -> None:
        raise HeadraceError("bad_flow", str(errors[0]))

    if errors := errors_in(context.problems):
        yield Probe("project", "files", [Check("check", report, "See all errors with: headrace check", None)])


def knowledge_sources(context: Context) -> Iterator[Probe]:
    async def list_files(path: str) -> str:
        listing = await asyncio.to_thread(
            Folder(path, context.project.root / Path(path).expanduser()).listing
        )
        if listing.problem:
            raise HeadraceError("unreadable", listing.problem)
        return f"Files: {len(listing.files):,}."

    async def fetch_first_page(address: str) -> None:
        from headrace.knowledge.sources.site import Site

        await Site(address, context.engine.service(http), max_pages=1).first_page()

    for name, settings in context.project.settings.knowledge.items():
        attempts = {path: partial(list_files, path) for path in settings.folders}
        sites = {address: partial(fetch_first_page, address) for address in settings.sites}
        fix = _look_at(f"knowledge.{name}.sources")
        if checks := [
            Check(source, each, fix, context.seconds) for source, each in (attempts | sites).items()
        ]:
            yield Probe("knowledge", name, checks)


def channels(context: Context) -> Iterator[Probe]:
    for name in context.project.settings.channels:
        channel, checks = context.engine.service(Channels)[name], []
        kind, fix = type(channel), _look_at(f"channels.{name}")
        if kind.check is not Channel.check:
            checks.append(Check("sending", channel.check, fix, context.seconds))
        if kind.check_receiving is not Channel.check_receiving:
            checks.append(Check("receiving", channel.check_receiving, fix, context.seconds))
        if checks:
            yield Probe("channel", name, checks)


def brokers(context: Context) -> Iterator[Probe]:
    async def connect(name: str) -> str:
        client = broker(context.engine, name)
        try:
            return f"MQTT {await client.probe()}."
        except HeadraceError as error:
            if error.code == "refused" and client.settings.client_id:
                reason = (
                    "Either the login is wrong, or it demands the clientId, which only the server may use."
                )
                raise InconclusiveError(f"{error.message} {reason}") from None
            raise

    for name in context.project.settings.brokers:
        check = Check("connection", partial(connect, name), _look_at(f"brokers.{name}"), context.seconds)
        yield Probe("broker", name, [check])


def mcp_servers(context: Context) -> Iterator[Probe]:
    async def list_tools(name: str, users: list[McpTool]) -> str:
        offered = [tool["name"] for tool in await context.engine.service(Servers).tools(name)]
        missing = [
            f'{node.id} needs the tool "{tool}", which it does not have.{did_you_mean(tool, offered)}'
            for node in users
            for tool in (node.settings.tool_name, *(node.settings.tools or ()))
            if tool and tool not in offered
        ]
        if missing:
            raise HeadraceError("not_found", " ".join(missing))
        return f"It has {len(offered)}."

    nodes = [node for node in context.graph.nodes.values() if isinstance(node, McpTool)]
    for name in context.project.settings.mcp_servers:
        users = [node for node in nodes if node.settings.server == name]
        check = Check(
            "tools", partial(list_tools, name, users), _look_at(f"mcpServers.{name}"), context.seconds
        )
        yield Probe("mcp", name, [check], [node.id for node in users])


def cluster(context: Context) -> Iterator[Probe]:
    project = context.project
    if not (settings := project.settings.cluster):
        return

    async def database() -> str:
        require_cluster_extra()
        from headrace.cluster.connections import probe_database

        return await probe_database(project)

    async def temporal() -> None:
        require_cluster_extra()
        from headrace.cluster.temporal import Temporal

        await Temporal(settings, project.secrets, project.root, "doctor").client()

    async def pgvector() -> None:
        from headrace.cluster.connections import probe_pgvector

        if not await probe_pgvector(project):
            raise InconclusiveError("Its user may be unable to enable pgvector. Run: CREATE EXTENSION vector")

    seconds = context.seconds
    checks = [Check("connection", database, _look_at("cluster.database"), seconds, is_prerequisite=True)]
    if context.collections:
        checks.append(Check("pgvector", pgvector, "Install pgvector 0.8 or later.", seconds))
    yield Probe("cluster", "database", checks)
    yield Probe("cluster", "temporal", [Check("connection", temporal, _look_at("cluster.temporal"), seconds)])


def browser(context: Context) -> Iterator[Probe]:
    async def start() -> str:
        require_playwright()
        return f"Version {(await context.engine.service(BrowserPool).browser()).version}."

    if users := [node.id for node in context.graph.nodes.values() if isinstance(node, BrowserTask)]:
        fix = "Install Chromium, or set HEADRACE_BROWSER to its path."
        yield Probe("browser", "chromium", [Check("start", start, fix, context.seconds)], users)
