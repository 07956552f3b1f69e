import os
from contextlib import AsyncExitStack
from pathlib import Path

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.serve import serve_project
from headrace.errors import HeadraceError

commands = typer.Typer()
_BROKER = "MQTT_URL"


@commands.command()
def simulate(host: str = "127.0.0.1", port: int = 3010, project: ProjectOption = HERE) -> None:
    """Serve the project beside the simulated plant in its simulator folder, with a broker unless MQTT_URL is set."""
    run(_simulate(project, host, port))


async def _simulate(folder: Path, host: str, port: int) -> None:
    from tempfile import TemporaryDirectory

    from headrace.agent import Agent
    from headrace.mqtt.local_broker import local_broker
    from headrace.project import Project

    project = Project(folder)
    project.require_settings()
    if not (project.root / "simulator").is_dir():
        raise HeadraceError(
            "usage",
            f"{project.root} has no simulator folder. See one with: headrace init oven --starter factory",
        )
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="headrace-")))
        urls = [broker.url for broker in project.settings.brokers.values()]
        if not os.environ.get(_BROKER) and f"${{env.{_BROKER}}}" in urls:
            os.environ[_BROKER] = await stack.enter_async_context(local_broker(scratch))
            print(f"Started a broker at {os.environ[_BROKER]}", flush=True)
        simulator = Project(project.root / "simulator")
        simulator.settings.brokers, simulator.secrets = project.settings.brokers, project.secrets
        plant = await stack.enter_async_context(Agent.prepare(simulator, data=scratch))
        await plant.start()
        await plant.warm_up()
        await serve_project(folder, host, port)
