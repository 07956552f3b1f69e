"""The probes of everything but models."""

from collections.abc import Iterator
from functools import partial

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.problems import errors_in
from headrace.doctor.probe import Check, Context, InconclusiveError, Probe
from headrace.integrations.browser.pool import BrowserPool, require_playwright
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.channel import Channel
from headrace.integrations.mcp.servers import Servers
from headrace.integrations.mqtt.broker import broker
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

    for name, connect in {"database": database, "temporal": temporal}.items():
        yield Probe(
            "cluster", name, [Check("connection", connect, _look_at(f"cluster.{name}"), context.seconds)]
        )


def browser(context: Context) -> Iterator[Probe]:
    async def start() -> str:
        require_playwright()
        return f"Version {(await context.engine.service(BrowserPool).browser()).version}."

    if users := [node.id for node in context.graph.nodes.values() if isinstance(node, BrowserTask)]:
        fix = "Install Chromium, or set HEADRACE_BROWSER to its path."
        yield Probe("browser", "chromium", [Check("start", start, fix, context.seconds)], users)
