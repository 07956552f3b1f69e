"""Checks, tries and deploys drafts."""

import asyncio
from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any

from headrace.agent import Agent, Deployment
from headrace.authoring import trials
from headrace.authoring.drafts import Drafts, FlowFile, write_file
from headrace.authoring.renaming import name_of, parts, redirect_jumps
from headrace.authoring.rewriting import rewrite
from headrace.catalog import CATALOG
from headrace.errors import HeadraceError
from headrace.flow.document import Document
from headrace.flow.graph import Graph, Sources, reach
from headrace.flow.problems import Problem, errors_in


class Workbench:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.drafts = Drafts(agent)
        self.changing = asyncio.Lock()
        """Held from reading a flow to saving it."""
        self.toolbox = agent.engine.toolbox
        """The tools on disk, which may be ahead of the live ones."""
        self._checked: tuple[object, Graph] | None = None
        self._trial: Graph | None = None

    async def check(self, flow: FlowFile) -> Graph:
        """All flows as the editor shows them. This one comes last, so that any clash is reported in it."""
        others = {each.file: each.text for each in self.drafts.all().values() if each.file != flow.file}
        return await self._compile(self._playbooks() | others | {flow.file: flow.text})

    async def review(self, flows: Collection[FlowFile]) -> list[Problem]:
        """What would be wrong if these flows, and no others, were deployed."""
        texts = {flow.file: flow.text for flow in flows}
        live = {file: text for file, text in self.agent.engine.graph.sources.items() if file not in texts}
        graph = await self._compile(live | texts)
        problems = sorted({*graph.problems, *self.toolbox.problems})
        return [problem for problem in problems if problem.file in texts or problem.severity == "error"]

    async def with_needed(self, id: str) -> list[FlowFile]:
        """This flow, and if that mends its errors, the changed ones that it leads to or would break."""
        flow = self.drafts.get(id)
        errors = errors_in(await self.review([flow]))
        if not errors:
            return [flow]
        onward = reach((await self.check(flow)).files[-1].nodes.values(), lambda node: node.targets)
        files = {problem.file for problem in errors} | {node.flow.file for node in onward} | {flow.file}
        related = [
            each for each in self.drafts.all().values() if each.file in files and each.status != "deployed"
        ]
        return related if len(errors_in(await self.review(related))) < len(errors) else [flow]

    async def deploy(self, revisions: Mapping[str, str]) -> Deployment:
        """Write these flows' files and make them live, provided that each is still what its author saw."""
        problems = await self.review([self.drafts.get(id) for id in revisions])
        _require_no_errors([problem for problem in problems if not problem.file.startswith("tools/")])
        flows = [self.drafts.get(id) for id in revisions]
        for flow in flows:
            if flow.revision != revisions[flow.id] or flow.has_disk_conflict:
                raise HeadraceError("conflict", f"{flow.file} was changed elsewhere. Look at it again first.")
        for flow in flows:
            if flow.disk != flow.text:
                self._keep_disk_text(flow, "On disk before a deploy")
                write_file(self.agent.project.root / flow.file, flow.text)
            self.drafts.discard(flow.file)
        return await self.agent.deploy(only=[flow.file for flow in flows])

    async def delete(self, flow: FlowFile) -> None:
        """Its texts stay among the versions of any later flow of the same name."""
        if flow.live is not None:
            rest = {file: text for file, text in self.agent.engine.graph.sources.items() if file != flow.file}
            _require_no_errors((await self._compile(rest)).problems, "Other flows depend on it.")
        self._keep_disk_text(flow, "On disk when the flow was deleted")
        self.drafts.set_aside(flow.file, flow.text, "The flow was deleted")
        await self.agent.engine.journal.commit()
        self.drafts.discard(flow.file)
        (self.agent.project.root / flow.file).unlink(missing_ok=True)
        await self.agent.deploy(only=[flow.file])

    async def trial(self, flow: FlowFile) -> Graph:
        """A stored version to run the draft on. Another flow whose draft has errors takes part as it is live."""
        engine, graph = self.agent.engine, await self.check(flow)
        while broken := {problem.file for problem in errors_in(graph.problems)} - {flow.file}:
            live = {
                file: text
                for file, text in engine.graph.sources.items()
                if file in broken and text != graph.sources[file]
            }
            rest = {file: text for file, text in graph.sources.items() if file not in broken}
            graph = await self._compile(live | rest)
        _require_no_errors(graph.problems)
        sources = await asyncio.to_thread(trials.trial_sources, graph)
        if self._trial is None or self._trial.sources != sources:
            trial = await asyncio.to_thread(Graph, sources, CATALOG, engine.ids.next())
            engine.versions.add(engine.journal, trial, deployed=False)
            await engine.journal.commit()
            self._trial = trial
        return self._trial

    def follow_rename(self, renamed: FlowFile, old: str, new: str) -> list[str]:
        """Point other flows' jumps at the new name. Returns the ids of those whose drafts changed."""
        others = [flow for flow in self.drafts.all().values() if flow.id != renamed.id]
        written: dict[FlowFile, Any] = {flow: Document(flow.file, flow.text).data for flow in others}
        written = {flow: data for flow, data in written.items() if isinstance(data, dict)}
        names = {name_of(node) for data in written.values() for node in parts(data, "nodes")}
        targets = {f"{renamed.id}/{old}": f"{renamed.id}/{new}"}
        if old not in names:
            targets[old] = f"{renamed.id}/{new}" if new in names else new
        changed = []
        for flow, data in written.items():
            redirect_jumps(redirected := deepcopy(data), targets)
            if redirected != data:
                changed.append(self.drafts.save(flow, rewrite(flow.text, data, redirected)).id)
        return changed

    def _keep_disk_text(self, flow: FlowFile, reason: str) -> None:
        if flow.disk is not None and flow.disk != flow.live:
            self.drafts.set_aside(flow.file, flow.disk, reason)

    def _playbooks(self) -> dict[str, str]:
        return {
            file: text
            for file, text in self.agent.engine.graph.sources.items()
            if file.startswith("playbooks/")
        }

    async def _compile(self, sources: Sources) -> Graph:
        toolbox = self.toolbox = self.agent.project.toolbox(self.toolbox)
        # A check also depends on which tools and keys there are.
        inputs = ([*sources.items()], toolbox.tools, self.agent.project.secrets.keys.names())
        if self._checked is None or self._checked[0] != inputs:
            self._checked = inputs, await asyncio.to_thread(self.agent.project.compile, sources, toolbox)
        return self._checked[1]


def _require_no_errors(problems: list[Problem], heading: str = "Mend this first.") -> None:
    if errors := errors_in(problems):
        raise HeadraceError("bad_request", f"{heading} {errors[0]}")
