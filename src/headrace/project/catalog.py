"""Every node type: those in `headrace.nodes`, and those that packages add through the entry point of that name."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path

from pydantic.alias_generators import to_camel

from headrace import nodes
from headrace.flow.graph import Graph, Sources
from headrace.flow.node import AnyNode

log = logging.getLogger("headrace")


def _built_in_modules() -> Iterator[str]:
    """Each module in a family's folder is a node type. What the family shares is in a subpackage."""
    for path in sorted(Path(nodes.__file__).parent.glob("*/[!_]*.py"), key=lambda path: path.stem):
        yield f"{nodes.__name__}.{path.parent.name}.{path.stem}"


class Catalog(Mapping[str, type[AnyNode]]):
    """The node types by name. Each is imported on first use, so a project loads only those that it needs."""

    def __init__(self) -> None:
        self._built_in = {to_camel(module.rpartition(".")[2]): module for module in _built_in_modules()}
        self._loaded: dict[str, type[AnyNode]] = {}

    def __getitem__(self, name: str) -> type[AnyNode]:
        if name not in self._loaded:
            self._loaded[name] = self._import(name) if name in self._built_in else self._installed[name]
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self._installed

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_in | self._installed)

    def __len__(self) -> int:
        return len(self._built_in | self._installed)

    @cached_property
    def _installed(self) -> dict[str, type[AnyNode]]:
        """The node types of other packages.

        One that fails to import is left out, and disables only its flows.
        """
        from importlib.metadata import entry_points

        found = {}
        for entry in entry_points(group=nodes.__name__):
            try:
                found[entry.name] = entry.load()
            except Exception as error:
                log.error(
                    'The node type "%s" could not be loaded from %s: %r', entry.name, entry.value, error
                )
        return found

    def _import(self, name: str) -> type[AnyNode]:
        module = import_module(self._built_in[name])
        return next(
            each
            for each in vars(module).values()
            if isinstance(each, type) and vars(each).get("type_name") == name
        )


CATALOG = Catalog()


def compile_graph(sources: Sources) -> Graph:
    return Graph(sources, CATALOG)
