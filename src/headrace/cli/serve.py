import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.common import HERE, ProjectOption, run

if TYPE_CHECKING:
    from headrace.agent import Agent

commands = typer.Typer()


@commands.command()
def serve(
    host: str = "127.0.0.1",
    port: int = 3010,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Record actions instead of performing them.")
    ] = False,
    project: ProjectOption = HERE,
) -> None:
    """Serve the project's webhooks, API and editor, and take up unfinished runs."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("headrace").setLevel(logging.INFO)
    run(serve_project(project, host, port, shadow))


async def serve_project(folder: Path, host: str, port: int, is_shadow: bool) -> None:
    from headrace import shadow
    from headrace.agent import Agent
    from headrace.project import Project
    from headrace.server import serving

    project = Project(folder, is_public=serving.is_public(host))
    async with Agent.prepare(project, data=shadow.data_folder(project) if is_shadow else None) as agent:
        with serving.listen(host, port) as listener:
            if is_shadow:
                shadow.shadow(agent.engine)
            await agent.start()
            await agent.warm_up(progress=True)
            _greet(agent, serving.url_of(listener), is_shadow)
            await serving.serve(agent, listener)


def _greet(agent: "Agent", url: str, is_shadow: bool) -> None:
    from headrace.nodes.webhook_trigger import WebhookTrigger

    lines = [
        f"Headrace is serving {agent.project.root}" + (" in shadow mode: no action is performed." * is_shadow)
    ]
    webhooks = [node for node in agent.engine.graph.nodes.values() if isinstance(node, WebhookTrigger)]
    lines += [f"  {node.settings.method:<6} {url}/webhook/{node.path}" for node in webhooks[:10]]
    lines.append(
        f"  Editor {url}/" + ("" if os.environ.get("HEADRACE_TOKEN") else f"?token={agent.asgi.token}")
    )
    print("\n".join(lines), flush=True)
