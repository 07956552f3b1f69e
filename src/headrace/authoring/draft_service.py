"""Checks drafts, prepares their test runs, and deploys them."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace

from headrace.authoring import test_runs
from headrace.authoring.drafts import Drafts, FlowFile, write_file
from headrace.common.errors import HeadraceError
from headrace.config.problems import Problem, errors_in
from headrace.flow.graph import Graph, Sources, reach
from headrace.project.catalog import CATALOG
from headrace.runtime import Agent, Deployment


class DraftService:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.drafts = Drafts(agent)
        self.edit_lock = asyncio.Lock()
        """Hold this from reading a flow until it is saved."""
        self.toolbox = agent.engine.toolbox
        """The tools on disk as of `load_tools`, which may be newer than the live ones."""
        self._compile_lock = asyncio.Lock()
        self._last_compiled: tuple[object, Graph] | None = None
        self._test_graph: Graph | None = None

    def load_tools(self) -> None:
        """This may run the user's Python, so do not call it for every edit."""
        self.toolbox = self.agent.project.toolbox(self.toolbox)
        self.agent.identify_tools(self.toolbox)

    async def check(self, flow: FlowFile) -> Graph:
        """Compile all flows with their drafts. This one comes last, so that a clash between flows is reported in it."""
        playbooks = {each.file: self._live[each.file] for each in self.agent.engine.graph.playbooks}
        others = {each.file: each.text for each in self.drafts.all().values() if each.file != flow.file}
        return await self._compile(playbooks | others | {flow.file: flow.text})

    async def deploy_problems(self, flows: Collection[FlowFile]) -> list[Problem]:
        """What would be wrong if these flows, and no others, were deployed."""
        texts = {flow.file: flow.text for flow in flows}
        graph = await self._compile(
            {file: text for file, text in self._live.items() if file not in texts} | texts
        )
        problems = sorted(
            {*graph.problems, *self.toolbox.problems, *(p for flow in flows for p in flow.read_errors)}
        )
        return self.scrubbed([each for each in problems if each.file in texts or each.severity == "error"])

    def scrubbed(self, problems: list[Problem]) -> list[Problem]:
        return [replace(each, message=self.agent.project.secrets.scrub(each.message)) for each in problems]

    async def with_dependencies(self, flow: FlowFile) -> list[FlowFile]:
        """This flow, plus the changed flows that it calls or would break, if deploying them too removes errors."""
        errors = errors_in(await self.deploy_problems([flow]))
        if not errors:
            return [flow]
        downstream = reach((await self.check(flow)).files[-1].nodes.values(), lambda node: node.targets)
        files = {problem.file for problem in errors} | {node.flow.file for node in downstream} | {flow.file}
        related = [
            each for each in self.drafts.all().values() if each.file in files and each.status != "deployed"
        ]
        return related if len(errors_in(await self.deploy_problems(related))) < len(errors) else [flow]

    async def deploy(self, revisions: Mapping[str, str]) -> Deployment:
        """Write these flows' files and make them live, provided that each still has the given revision."""
        self.load_tools()
        known = self.drafts.all()
        flows = [known[id] for id in revisions]
        self._require_no_errors(
            [each for each in await self.deploy_problems(flows) if not each.file.startswith("tools/")]
        )
        for flow in flows:
            if flow.revision != revisions[flow.id] or flow.has_disk_conflict:
                raise _changed_elsewhere(flow)
            if flow.disk != flow.text:
                self._keep_disk_text(flow, "On disk before a deploy")
        await self._commit_before_writing(flows)
        for flow in flows:
            if flow.disk != flow.text:
                write_file(self.agent.project.root / flow.file, flow.text)
            self.drafts.discard(flow.file)
        return await self.agent.deploy(only=[flow.file for flow in flows])

    async def delete(self, flow: FlowFile) -> None:
        """Its text is set aside, so a later flow of the same name lists it among its versions."""
        self._require_no_errors([*flow.read_errors])
        if flow.live is not None:
            rest = {file: text for file, text in self._live.items() if file != flow.file}
            self._require_no_errors((await self._compile(rest)).problems, "Other flows depend on it.")
        self._keep_disk_text(flow, "On disk when the flow was deleted")
        self.drafts.set_aside(flow.file, flow.text, "The flow was deleted")
        await self._commit_before_writing([flow])
        try:
            (self.agent.project.root / flow.file).unlink(missing_ok=True)
        except OSError as error:
            raise HeadraceError("conflict", f"{flow.file} cannot be removed: {error.strerror}.") from None
        self.drafts.discard(flow.file)
        await self.agent.deploy(only=[flow.file])

    async def prepare_test_run(self, flow: FlowFile) -> Graph:
        """Store a version to run the draft on. If another flow's draft has errors, its live text is used."""
        self.load_tools()
        engine, graph = self.agent.engine, await self.check(flow)
        while broken := {problem.file for problem in errors_in(graph.problems)} - {flow.file}:
            live = {
                file: text
                for file, text in self._live.items()
                if file in broken and text != graph.sources[file]
            }
            rest = {file: text for file, text in graph.sources.items() if file not in broken}
            graph = await self._compile(live | rest)
        self._require_no_errors(graph.problems)
        if self.toolbox.tools.keys() - engine.toolbox.tools.keys():
            as_run = await asyncio.to_thread(self.agent.project.compile, graph.sources, engine.toolbox)
            if any(problem.file == flow.file for problem in errors_in(as_run.problems)):
                remedy = "Deploy any flow, or run: headrace deploy"
                raise HeadraceError("conflict", f"It needs a tool that is not loaded yet. {remedy}")
        sources = await asyncio.to_thread(test_runs.test_run_sources, graph)
        if self._test_graph is None or self._test_graph.sources != sources:
            test_graph = await asyncio.to_thread(Graph, sources, CATALOG, engine.ids.next())
            test_graph.assign_identities(await self._shared_identities(graph))
            engine.versions.add(engine.journal, test_graph, deployed=False)
            await engine.journal.commit()
            self._test_graph = test_graph
        return self._test_graph

    async def _shared_identities(self, draft: Graph) -> dict[str, str]:
        """The live identity of each node that shares its state with test runs, even if the draft renames it."""
        graph = await asyncio.to_thread(Graph, draft.sources, CATALOG)
        await self.agent.identify(graph)
        return {
            test_runs.test_flow_id(node): node.identity
            for node in graph.nodes.values()
            if node.shares_state_with_drafts
        }

    @property
    def _live(self) -> Sources:
        return self.agent.engine.graph.sources

    def _keep_disk_text(self, flow: FlowFile, reason: str) -> None:
        if flow.disk is not None and flow.disk != flow.live:
            self.drafts.set_aside(flow.file, flow.disk, reason)

    async def _commit_before_writing(self, flows: list[FlowFile]) -> None:
        """Commit the set-aside texts before their files are replaced. Raise if a file changed during the commit."""
        await self.agent.engine.journal.commit()
        now = self.drafts.all()
        for flow in flows:
            if now.get(flow.id) != flow:
                raise _changed_elsewhere(flow)

    async def _compile(self, sources: Sources) -> Graph:
        async with self._compile_lock:  # Requests for the same text then share one check.
            # A check also depends on which tools and keys there are.
            inputs = ([*sources.items()], self.toolbox.tools, self.agent.project.secrets.keys.names())
            if self._last_compiled is None or self._last_compiled[0] != inputs:
                self._last_compiled = (
                    inputs,
                    await asyncio.to_thread(self.agent.project.compile, sources, self.toolbox),
                )
            return self._last_compiled[1]

    def _require_no_errors(self, problems: list[Problem], heading: str = "Fix this error first.") -> None:
        if errors := self.scrubbed(errors_in(problems)):
            raise HeadraceError("bad_request", f"{heading} {errors[0]}")


def _changed_elsewhere(flow: FlowFile) -> HeadraceError:
    return HeadraceError("conflict", f"{flow.file} was changed elsewhere. Review it again, then retry.")
