"""Shell completion for arguments. It reads the flows' files, and runs none of the project's code."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from headrace.cli.common import named_project
from headrace.common.errors import HeadraceError

if TYPE_CHECKING:
    from headrace.flow.graph import Graph


def flows(context: typer.Context) -> list[str]:
    return _from_graph(named_project(context), lambda graph: graph.flows)


def triggers(context: typer.Context, incomplete: str) -> list[str]:
    """Complete a trigger's name, or `flow/name` if what is typed matches no name."""

    def spellings(graph: "Graph") -> Iterable[str]:
        nodes = [node for node in graph.nodes.values() if node.is_trigger]
        short = [node.name if len(graph.by_name[node.name]) == 1 else node.id for node in nodes]
        return [name for name in short if name.startswith(incomplete)] or [node.id for node in nodes]

    return _from_graph(named_project(context), spellings)


def statuses() -> list[str]:
    from headrace.store.rows import Status

    return list(get_args(Status))


def _from_graph(folder: Path, names: Callable[["Graph"], Iterable[str]]) -> list[str]:
    from headrace.flow.graph import Graph
    from headrace.project.catalog import CATALOG
    from headrace.project.folder import Project

    try:
        return sorted(names(Graph(Project(folder).read()[0], CATALOG)))
    except HeadraceError:
        return []


FlowOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only in this flow.", autocompletion=flows)
]
