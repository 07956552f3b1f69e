import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.common import HERE, ProjectOption, run

if TYPE_CHECKING:
    from headrace.runtime import Agent

commands = typer.Typer()
HostOption = Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")]
PortOption = Annotated[int, typer.Option(help="0 takes any free one.")]


@commands.command()
def serve(
    host: HostOption = "127.0.0.1",
    port: PortOption = 3010,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Record actions instead of performing them.")
    ] = False,
    reload: Annotated[bool, typer.Option("--reload", help="Deploy whenever a file is saved.")] = False,
    project: ProjectOption = HERE,
) -> None:
    """Serve webhooks, the API and the editor. Unfinished runs continue."""
    run(serve_project(project, host, port, is_shadow=shadow, reloads=reload))


async def serve_project(
    folder: Path, host: str, port: int, *, is_shadow: bool = False, reloads: bool = False
) -> None:
    from headrace.project.folder import Project
    from headrace.runtime import Agent
    from headrace.server.http import capacity, serving
    from headrace.telemetry import logs
    from headrace.testing import shadow
    from headrace.web.addresses import is_loopback

    logs.configure()
    capacity.raise_open_files_limit()
    project = Project(folder, is_public=not is_loopback(host))
    data = shadow.data_folder(project) if is_shadow else None
    async with (
        AsyncExitStack() as after_draining,
        Agent.prepare(project, data=data) as agent,
        AsyncExitStack() as stack,
    ):
        listener = stack.enter_context(serving.listen(host, port))
        if is_shadow:
            shadow.shadow(agent.engine)
        export_spans_if_asked(agent, after_draining)
        await agent.start()
        await agent.warm_up()
        if reloads:
            from headrace.server.reloading import reloading

            await stack.enter_async_context(reloading(agent))
        await serving.serve(agent, listener, lambda url: _greet(agent, url, is_shadow))


def export_spans_if_asked(agent: "Agent", stack: AsyncExitStack) -> None:
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from headrace.telemetry.spans import exporting_by_otlp

        stack.enter_context(exporting_by_otlp(agent))


def _greet(agent: "Agent", url: str, is_shadow: bool) -> None:
    from headrace.web.routes import live_routes

    lines = [
        f"Headrace is serving {agent.project.root}" + (" in shadow mode: no action is performed." * is_shadow)
    ]
    base = agent.asgi.public_url or url
    routes = live_routes(agent.engine)
    for route in [each for each in routes if each.label == ""][:10] + [each for each in routes if each.label]:
        label = route.label or ("ANY" if len(route.methods) > 2 else ",".join(route.methods))
        lines.append(f"  {label:<6} {base}{route.path}")
    # A token from the environment is kept out of the log, and so are the tokens derived from it.
    shows_tokens = not os.environ.get("HEADRACE_TOKEN")
    if agent.project.settings.mcp.flows:
        token = agent.asgi.tokens.scoped["mcp"] if shows_tokens else "from /api/scoped-tokens"
        lines.append(f"  MCP    {base}/api/mcp with the token {token}")
    lines.append(f"  Editor {url}/" + (f"?token={agent.asgi.token}" if shows_tokens else ""))
    print("\n".join(lines), flush=True)
