"""Finds a project's probes, and runs them side by side."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.doctor import models, services
from headrace.doctor.probe import Context, Finding, Probe, Spend, Status
from headrace.project.folder import Project
from headrace.runtime import Agent

FINDERS: Sequence[Callable[[Context], Iterable[Probe]]] = (
    services.flows,
    models.chat_models,
    models.embedding_models,
    services.knowledge_sources,
    services.channels,
    services.brokers,
    services.mcp_servers,
    services.cluster,
    services.browser,
)
"""Each lists the probes of one kind. It connects to nothing: only their checks do."""


@dataclass(frozen=True)
class Result:
    kind: str
    name: str
    used_by: Sequence[str]
    findings: list[Finding]


@dataclass(frozen=True)
class Report:
    results: list[Result]
    spend: Spend

    def count(self, status: Status) -> int:
        return sum(each.status == status for result in self.results for each in result.findings)


async def examine(
    root: Path,
    names: Sequence[str] = (),
    *,
    seconds: float = 60,
    may_download: bool = False,
    on_progress: Callable[[list[str]], None] = lambda _: None,
) -> Report:
    """`on_progress` is given the names of the probes that are still running."""
    project = Project(root)
    project.require_settings()
    toolbox, scrub = project.toolbox(), project.secrets.scrub_for_log
    graph, problems = project.check(toolbox)
    with TemporaryDirectory(prefix="headrace-doctor-") as data:
        async with Agent.prepare(project, data=Path(data)) as agent:
            context = Context(project, graph, problems, toolbox, agent.embedded_engine, seconds, may_download)
            probes = _chosen([probe for find in FINDERS for probe in find(context)], names)
            running = [probe.name for probe in probes]

            async def run(probe: Probe) -> Result:
                on_progress(scrub(running))
                findings = await probe.run(scrub)
                running.remove(probe.name)
                on_progress(scrub(running))
                return Result(probe.kind, scrub(probe.name), probe.used_by, findings)

            return Report(await asyncio.gather(*map(run, probes)), context.spend)


def _chosen(probes: list[Probe], names: Sequence[str]) -> list[Probe]:
    known = {name for probe in probes for name in _names_of(probe)}
    for name in names:
        if name not in known:
            kinds = ", ".join(dict.fromkeys(probe.kind for probe in probes)) or "none"
            hint = did_you_mean(name, known) or f" The kinds in this project: {kinds}."
            raise HeadraceError("usage", f'There is nothing to try by the name "{name}".{hint}')
    return [probe for probe in probes if not names or _names_of(probe) & {*names}]


def _names_of(probe: Probe) -> set[str]:
    provider = probe.name.partition(":")[0]
    return {probe.kind, probe.name, provider, *probe.used_by}
