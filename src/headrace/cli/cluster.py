from contextlib import AsyncExitStack
from pathlib import Path

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.progress import progress
from headrace.cli.serve import export_spans_if_asked

commands = typer.Typer()


@commands.command()
def worker(project: ProjectOption = HERE) -> None:
    """Run flows for the cluster in headrace.yaml. Start as many as you need."""
    run(_work(project))


@commands.command()
def move(project: ProjectOption = HERE) -> None:
    """Move the project's data into a cluster. Name it in headrace.yaml first."""
    from headrace.project.folder import Project
    from headrace.runtime import require_cluster_extra

    require_cluster_extra()
    from headrace.cluster import moving

    with progress("Moving"):
        counts = run(moving.move(Project(project)))
    print(f"Moved into PostgreSQL. Runs: {counts['runs']:,}. Conversations: {counts['conversations']:,}.")


async def _work(folder: Path) -> None:
    from headrace.project.folder import Project
    from headrace.runtime import require_cluster_extra
    from headrace.server.http.capacity import raise_open_files_limit
    from headrace.server.http.serving import told_to_stop
    from headrace.telemetry import logs

    require_cluster_extra()
    from headrace.cluster.connections import settings_of
    from headrace.cluster.runtime import ClusterRuntime

    logs.configure()
    raise_open_files_limit()
    project = Project(folder)
    settings_of(project)
    async with AsyncExitStack() as after_draining, ClusterRuntime.prepare(project) as runtime:
        assert isinstance(runtime, ClusterRuntime)
        export_spans_if_asked(runtime, after_draining)
        stopping = told_to_stop()
        polling = (await runtime.work()).polling
        polling.add_done_callback(lambda _: stopping.set())
        print(f"Headrace is working for {project.root}", flush=True)
        await stopping.wait()
        if polling.done():
            raise typer.Exit(1)
