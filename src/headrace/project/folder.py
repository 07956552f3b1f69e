"""A project's folder: reading its files, checking them, and choosing which of them can go live."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves
from headrace.config.document import Document, read_text
from headrace.config.problems import Problem, errors_in
from headrace.config.project import ProjectSettings
from headrace.flow.checks import Check
from headrace.flow.graph import Graph, Sources
from headrace.project.catalog import CATALOG
from headrace.project.layout import DATA_FOLDER, SETTINGS_FILE, find_folder
from headrace.security.keys import KeyStore
from headrace.security.secrets import Secrets
from headrace.tools.toolbox import Toolbox

_CONNECTIONS = ("providers", "brokers", "channels", "mcpServers", "cluster")
_SUFFIXES = {"flows": (".yaml", ".yml"), "playbooks": (".md", ".markdown", ".txt", ".yaml", ".yml")}


@dataclass(frozen=True)
class Plan:
    """What a deploy would make live."""

    graph: Graph
    problems: list[Problem]
    held_back: list[str]
    """The files that failed their check, so that the graph does not have their text from disk."""


class Project:
    def __init__(self, folder: str | os.PathLike[str], *, is_public: bool = False) -> None:
        self.root = find_folder(folder)
        self.is_public = is_public
        self.secrets = Secrets(KeyStore(self.root / DATA_FOLDER / "keys.json"))
        self.secrets.hide_known()
        self.settings_text = self._read_settings()
        self.settings, self.problems = self._parse_settings()

    def require_settings(self) -> None:
        if errors := errors_in(self.problems):
            raise HeadraceError("bad_settings", "\n".join(map(str, errors)))

    def toolbox(self, earlier: Toolbox | None = None) -> Toolbox:
        return Toolbox(self.root / "tools", earlier)

    def read(self) -> tuple[dict[str, str], list[Problem]]:
        """The flows and playbooks on disk, and a problem for each file that cannot be read."""
        sources, problems = {}, []
        for folder, suffixes in _SUFFIXES.items():
            for path in sorted((self.root / folder).glob("[!.]*")):
                if path.suffix.lower() in suffixes and path.is_file():
                    try:
                        sources[f"{folder}/{path.name}"] = read_text(path)
                    except (HeadraceError, OSError) as error:
                        problems.append(Problem(f"{folder}/{path.name}", 1, str(error)))
        return sources, problems

    def compile(self, sources: Sources, toolbox: Toolbox) -> Graph:
        """Build and check a graph. When two flows conflict, the problem is reported in the later one."""
        graph = Graph(sources, CATALOG)
        check = Check(graph, self.settings, self.secrets, toolbox, self.root, self.is_public)
        check.run()
        if any(routes.prompted for node in graph.nodes.values() for routes in node.routes.values()):
            from headrace.llm.routing import check_routes

            check_routes(check)
        if graph.has_examples:
            from headrace.intents.checks import check_wording

            check_wording(graph)
        return graph

    def check(self, toolbox: Toolbox | None = None) -> tuple[Graph, list[Problem]]:
        """The files as they are on disk, and all that is wrong with them."""
        sources, unreadable = self.read()
        toolbox = toolbox or self.toolbox()
        graph = self.compile(sources, toolbox)
        return graph, self._report([*unreadable, *graph.problems], graph, toolbox)

    def plan(self, live: Sources, toolbox: Toolbox, only: Collection[str] | None = None) -> Plan:
        """Choose the text of each file to deploy.

        A file that fails its check keeps its live text, or is left out if it has none. It stops no other
        file.
        """
        on_disk, problems = self.read()
        unreadable = {problem.file for problem in problems}
        kept = {file for file in live if file in unreadable or (only is not None and file not in only)}
        wanted = {file: text for file, text in on_disk.items() if only is None or file in only}
        chosen = wanted | {file: live[file] for file in kept}
        given_up: set[str] = set()
        while True:
            graph = self.compile(
                dict(sorted(chosen.items(), key=lambda item: live.get(item[0]) != item[1])), toolbox
            )
            problems += [problem for problem in graph.problems if problem.file not in given_up]
            failing = {problem.file for problem in errors_in(graph.problems)}
            if not failing:
                break
            changed = {file for file in {*live, *chosen} - given_up if chosen.get(file) != live.get(file)}
            # If a failing flow has not changed, it was broken by a change to a flow that it jumps to.
            to_undo = (failing & changed) or (self._jumped_to(failing, live) & changed)
            for file in to_undo or failing:
                given_up.add(file)
                chosen.pop(file, None)
                if to_undo and file in live:
                    chosen[file] = live[file]
        if self._read_settings() != self.settings_text:
            problems.append(
                Problem(SETTINGS_FILE, 1, "changes here take effect at the next start.", "warning")
            )
        return Plan(graph, self._report(problems, graph, toolbox), sorted(given_up | unreadable))

    def _report(self, problems: list[Problem], graph: Graph, toolbox: Toolbox) -> list[Problem]:
        found = sorted({*self.problems, *self._check_served_flows(graph), *toolbox.problems, *problems})
        return [replace(problem, message=self.secrets.scrub(problem.message)) for problem in found]

    def _check_served_flows(self, graph: Graph) -> Iterator[Problem]:
        for index, served in enumerate(self.settings.mcp.flows):
            from headrace.llm.signatures import entry_trigger

            try:
                entry_trigger(graph, served.flow)
            except HeadraceError as error:
                line = Document(SETTINGS_FILE, self.settings_text).line(("mcp", "flows", index))
                yield Problem(SETTINGS_FILE, line, error.message, "warning")

    def _jumped_to(self, files: set[str], live: Sources) -> set[str]:
        nodes = Graph(live, CATALOG).nodes.values()
        return {target.flow.file for node in nodes if node.flow.file in files for target in node.targets}

    def _read_settings(self) -> str:
        path = self.root / SETTINGS_FILE
        try:
            return read_text(path) if path.exists() else ""
        except HeadraceError as error:
            raise HeadraceError("bad_settings", f"{SETTINGS_FILE}: {error.message}") from None

    def _parse_settings(self) -> tuple[ProjectSettings, list[Problem]]:
        document = Document(SETTINGS_FILE, self.settings_text)
        written = document.data
        if isinstance(written, dict):
            written = {
                name: self._expand(document, name, value)
                for name, value in written.items()
                if value is not None
            }
        settings = written is not None and document.validate(ProjectSettings, written)
        if settings and settings.channels:
            from headrace.integrations.channels.catalog import check_settings

            check_settings(document, settings.channels)
        return settings or ProjectSettings(), document.problems

    def _expand(self, document: Document, section: str, value: object) -> object:
        """Fill the `${...}` references in one section of the settings.

        In the sections for connections they are only checked. They are looked up on each use, so that a key
        can be stored while the server runs.
        """

        def expand(leaf: object) -> object:
            if not isinstance(leaf, str):
                return leaf
            try:
                expanded = self.secrets.expand(leaf)
            except HeadraceError as error:
                document.problems.append(
                    Problem(SETTINGS_FILE, document.line((section,)), error.message, "warning")
                )
                return leaf
            return leaf if section in _CONNECTIONS else expanded

        return map_leaves(value, expand)
