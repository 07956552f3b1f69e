from contextlib import AsyncExitStack
from pathlib import Path

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.serve import HostOption, PortOption, serve_project
from headrace.common.errors import HeadraceError

commands = typer.Typer()


@commands.command()
def simulate(host: HostOption = "127.0.0.1", port: PortOption = 3010, project: ProjectOption = HERE) -> None:
    """Serve beside the plant in the simulator folder. A local broker is started if none runs."""
    run(_simulate(project, host, port))


async def _simulate(folder: Path, host: str, port: int) -> None:
    from tempfile import TemporaryDirectory

    from headrace.integrations.mqtt.address import Address
    from headrace.integrations.mqtt.local_broker import is_missing, local_broker
    from headrace.project.folder import Project
    from headrace.runtime import Agent

    project = Project(folder)
    project.require_settings()
    if not (project.root / "simulator").is_dir():
        raise HeadraceError(
            "usage",
            f"{project.root} has no simulator folder. See one with: headrace init oven --starter factory",
        )
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="headrace-")))
        for settings in project.settings.brokers.values():
            if is_missing(address := Address.of(settings, project.secrets)):
                await stack.enter_async_context(local_broker(address.port, scratch))
                print(f"Started a broker at {address}", flush=True)
            else:
                print(f"The simulator uses the broker at {address}", flush=True)
        simulator = Project(project.root / "simulator")
        simulator.settings.brokers, simulator.secrets = project.settings.brokers, project.secrets
        plant = await stack.enter_async_context(Agent.prepare(simulator, data=scratch))
        await plant.start()
        await plant.warm_up()
        await serve_project(folder, host, port)
