"""A project's evaluation files: finding, reading and checking them. Nothing here runs a flow."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.values import to_text
from headrace.config.document import Document, Location, read_text
from headrace.config.problems import Problem
from headrace.evaluation.case_files import BadLine, read_csv, read_json_lines
from headrace.evaluation.settings import MAX_CASES, CaseFile, CaseSettings, EvaluationSettings, StoredCases
from headrace.flow.graph import Graph
from headrace.project.layout import EVALS_FOLDER
from headrace.testing.runner import find_trigger
from headrace.testing.scenario import Expectation, Stubs

_READERS = {".csv": read_csv, ".tsv": read_csv, ".jsonl": read_json_lines, ".ndjson": read_json_lines}


@dataclass(frozen=True)
class Place:
    """Where something is written: inside the evaluation's file, or on one line of a file of cases."""

    document: Document
    at: Location = ()
    row: int | None = None

    def line(self, location: Location = ()) -> int:
        return self.row or self.document.line((*self.at, *location))

    def problem(self, location: Location, message: str) -> Problem:
        return Problem(self.document.file, self.line(location), message)


@dataclass(frozen=True)
class Case:
    name: str
    place: Place
    settings: CaseSettings
    recorded_at: datetime | None = None
    """When it took place, if it is a stored conversation."""


@dataclass
class Evaluation:
    place: Place
    settings: EvaluationSettings | None = None
    """None if the file is not valid."""
    cases: list[Case] = field(default_factory=list)
    stored: list[tuple[Place, StoredCases]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def file(self) -> str:
        return self.place.document.file

    @property
    def id(self) -> str:
        return Path(self.file).stem

    @property
    def name(self) -> str:
        return (self.settings and self.settings.name) or self.id

    @classmethod
    def read(cls, root: Path, path: Path) -> "Evaluation":
        file = Path(os.path.relpath(path, root)).as_posix()
        try:
            document = Document(file, read_text(path))
        except (HeadraceError, OSError) as error:
            return cls(Place(Document(file, "")), problems=[Problem(file, 1, str(error))])
        evaluation = cls(Place(document), problems=document.problems)
        if not document.problems and (settings := document.validate(EvaluationSettings, document.data)):
            evaluation.settings = settings
            for index, entry in enumerate(settings.cases):
                evaluation._add(path.parent, Place(document, ("cases", index)), entry)
        return evaluation

    def check(self, graphs: Sequence[Graph], tools: Collection[str]) -> list[Problem]:
        """All that is wrong. A name must exist in one of the graphs, or else a misspelt `avoids` would always pass."""
        if self.settings is None:
            return self.problems
        found = [*self.problems]
        for graph in graphs:
            try:
                find_trigger(graph, self.settings.trigger)
            except HeadraceError as error:
                found.append(self.place.problem(("trigger",), error.message))
        nodes = {node.name for graph in graphs for node in graph.nodes.values()}
        names = _Names(nodes, {*nodes, *tools, "trigger", *(f"{name}.tools" for name in nodes)})
        found += names.check(self.place, self.settings.stubs, [(("expect",), self.settings.expect)])
        for place, stored in self.stored:
            found += names.check(place, stored.stubs, [(("expect",), stored.expect)])
            if not (self.settings.expect or stored.expect or stored.conversations.same):
                found.append(_ungraded(place))
        for case in self.cases:
            expectations = [*case.settings.expectations()]
            found += names.check(case.place, case.settings.stubs, expectations)
            if not (self.settings.expect or expectations):
                found.append(_ungraded(case.place))
        return sorted(set(found))

    def _add(self, folder: Path, place: Place, entry: Any) -> None:
        validate = place.document.validate
        if isinstance(entry, dict) and "file" in entry:
            if named := validate(CaseFile, entry, place.at):
                self._add_file(folder, place, named.file)
        elif isinstance(entry, dict) and "conversations" in entry:
            if stored := validate(StoredCases, entry, place.at):
                self.stored.append((place, stored))
        else:
            self._add_case(place, entry)

    def _add_case(self, place: Place, written: Any) -> None:
        if settings := place.document.validate(CaseSettings, written, place.at):
            self.cases.append(Case(settings.name or _name_of(settings), place, settings))

    def _add_file(self, folder: Path, place: Place, name: str) -> None:
        path, count = folder / name, 0
        file = (Path(self.file).parent / name).as_posix()
        try:
            if not path.resolve().is_relative_to(folder.resolve()) or path.suffix.lower() not in _READERS:
                raise HeadraceError("bad_file", f"name a .csv or .jsonl file inside {folder.name}/.")
            if not path.is_file():
                hint = did_you_mean(name, (each.name for each in folder.iterdir()))
                raise HeadraceError("not_found", f"there is no such file.{hint}")
            document = Document(file, "")
            for count, (line, written) in enumerate(_READERS[path.suffix.lower()](read_text(path)), 1):
                if count > MAX_CASES:
                    raise BadLine(line, f"a file can have at most {MAX_CASES:,} cases.")
                self._add_case(Place(document, row=line), written)
                self.problems += [replace(problem, line=line) for problem in document.problems]
                document.problems.clear()
            if not count:
                raise HeadraceError("bad_file", "it has no cases.")
        except BadLine as error:
            self.problems.append(Problem(file, error.line, error.message))
        except (HeadraceError, OSError, ValueError) as error:
            self.problems.append(place.problem(("file",), f"{name}: {error}"))


@dataclass(frozen=True)
class _Names:
    nodes: set[str]
    calls: set[str]

    def check(
        self, place: Place, stubs: Stubs, expectations: Sequence[tuple[Location, Expectation | None]]
    ) -> Iterator[Problem]:
        calls: list[tuple[Location, str]] = [(("stubs", name), name) for name in stubs]
        for at, each in ((at, each) for at, each in expectations if each):
            nodes = {"path": each.path, "outputs": each.outputs, "route": each.route, "avoids": each.avoids}
            for grader, names in nodes.items():
                for name in set(names or ()) - self.nodes:
                    yield place.problem(
                        (*at, grader), f'there is no node "{name}".{did_you_mean(name, self.nodes)}'
                    )
            listed = {"calls": each.calls or [], "called": each.called, "notCalled": each.not_called}
            calls += [((*at, grader), one.call) for grader, some in listed.items() for one in some]
        for at, name in calls:
            if (
                name not in self.calls
            ):  # Only a warning, because an MCP server's tools are not known until it runs.
                message = f'the project has no tool or node "{name}".{did_you_mean(name, self.calls)}'
                yield replace(place.problem(at, message), severity="warning")


def evaluation_paths(root: Path) -> list[Path]:
    paths = sorted((root / EVALS_FOLDER).glob("[!.]*"))
    return [path for path in paths if path.suffix.lower() in (".yaml", ".yml")]


def find_evaluation(root: Path, id: str) -> Path:
    paths = {path.stem: path for path in evaluation_paths(root)}
    if id not in paths:
        raise HeadraceError(
            "not_found", f'There is no evaluation "{id}" in {EVALS_FOLDER}/.{did_you_mean(id, paths)}'
        )
    return paths[id]


def check_evaluations(root: Path, graph: Graph, tools: Collection[str]) -> list[Problem]:
    return [
        each for path in evaluation_paths(root) for each in Evaluation.read(root, path).check([graph], tools)
    ]


def _ungraded(place: Place) -> Problem:
    problem = place.problem((), 'nothing grades this case, so any answer passes. Give it an "expect".')
    return replace(problem, severity="warning")


def _name_of(case: CaseSettings) -> str:
    start = case.steps[0].send if case.steps else case.send
    if start is None and case.simulate:
        start = case.simulate.instructions
    text = " ".join(to_text(start.get("message", start) if isinstance(start, dict) else start).split())
    return text if len(text) <= 60 else f"{text[:59]}…"
