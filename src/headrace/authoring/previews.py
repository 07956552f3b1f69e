"""Previews and completions for a node's templates, with the values of an earlier run."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from typing_extensions import TypedDict

from headrace.authoring.edits import edge_type
from headrace.authoring.references import IDENTIFIER
from headrace.authoring.renaming import mappings_in, name_of
from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.engine.clock import iso
from headrace.engine.log import StoredRun
from headrace.flow.graph import TEST_RUN_SUFFIX, Flow, Graph, reach
from headrace.flow.schema import HANDLES
from headrace.script.conditions import Condition
from headrace.script.scope import MISSING, Names, WithBody
from headrace.script.templates import Template

PATHS_PER_NAME = 200
PREVIEW_LENGTH = 2000
_DEPTH = 5


class Completion(TypedDict):
    path: str
    value: str | None
    """The start of its value, if the run has one."""


class TemplatePreview(TypedDict, total=False):
    """Empty if the run has no value for a name that the template uses."""

    value: str
    error: str


def scope_at(graph: Graph, node: str, run: StoredRun | None, *, after: bool) -> dict[str, Any]:
    """Each name in the scope of a node of the graph's last flow. `after` is for its edges, which see its output.

    What the run does not supply is MISSING, so the names still complete before there has been one.
    """
    flow = graph.files[-1]
    before, direct = _upstream(flow, node, after)
    outputs: dict[str, Any] = {}
    for name in before:
        known = flow.nodes[name].output_fields if name in flow.nodes else None
        outputs[name] = dict.fromkeys(known, MISSING) if known else MISSING
    memory: dict[str, Any] = {}
    system: dict[str, Any] = dict.fromkeys(("currentTime", "sessionId", "runId"), MISSING)
    if run:
        for entry, value in zip(run.entries, run.values, strict=True):
            owner, _, name = entry.node.partition("/")
            is_elsewhere = owner.removesuffix(TEST_RUN_SUFFIX) != flow.id and name in graph.by_name
            if entry.port and entry.kind != "route" and (name in outputs or is_elsewhere):
                outputs[name] = value
        memory = run.result.memory
        system = {"currentTime": iso(run.row.updated), "sessionId": run.row.session, "runId": run.result.id}
    source = next((name for name in direct if not _is_unknown(outputs[name])), next(iter(direct), ""))
    input = outputs.get(source, MISSING)
    if isinstance(input, dict) and getattr(flow.nodes.get(source), "emits_request", False):
        input = WithBody(input)
    return outputs | {"input": input, "memory": memory, "system": system, "messages": MISSING}


def completions(scope: dict[str, Any]) -> list[Completion]:
    return [
        {"path": path, "value": None if _is_unknown(value) else to_text(value)[:80]}
        for name, whole in scope.items()
        for path, value in islice(
            _paths(name if _is_identifier(name) else f"nodes{_accessor(name)}", whole), PATHS_PER_NAME
        )
    ]


def preview(template: Any, scope: dict[str, Any], *, is_condition: bool) -> TemplatePreview:
    """Evaluate a template or condition in this scope. Secrets are not looked up."""
    known = {name: value for name, value in scope.items() if not _is_unknown(value)}
    try:
        compiled = Condition(template) if is_condition else Template(template)
        paths = [keys for each in compiled.expressions for keys in each.paths]
        # A prompt shows memory that is not set as such, so that is not an error.
        is_unset = any(keys[0] == "memory" and {*keys[1:2]} - {*known.get("memory", ())} for keys in paths)
        if any(keys[0] in scope.keys() - known for keys in paths) or (is_unset and not is_condition):
            return {}
        names = known | {"nodes": known, "state": {"memory": known.get("memory", {})}}
        compute = compiled.is_true if isinstance(compiled, Condition) else compiled.render
        return {"value": to_text(compute(Names(names)))[:PREVIEW_LENGTH]}
    except (HeadraceError, ValueError) as error:
        return {"error": str(error)}


def _upstream(flow: Flow, node: str, after: bool) -> tuple[list[str], list[str]]:
    """All upstream nodes, and the direct predecessors. An attached node has those of the node it is attached to."""
    sources: dict[Any, list[Any]] = {}
    hosts: dict[Any, list[Any]] = {}
    for edge in mappings_in(flow.document.data, "edges"):
        source, target = name_of(edge, "source"), name_of(edge, "target")
        if edge_type(edge) in HANDLES:
            hosts.setdefault(source, []).append(target)
        elif source in flow.declared:
            sources.setdefault(target, []).append(source)
    consumers = [node, *hosts.get(node, ())]
    is_own_source = after or getattr(flow.nodes.get(node), "is_trigger", False)
    direct: list[Any] = (
        [node] if is_own_source else [each for consumer in consumers for each in sources.get(consumer, ())]
    )
    earlier: set[Any] = reach(direct, lambda each: sources.get(each, ()))
    return list(dict.fromkeys([*direct, *sorted(earlier)])), direct


def _paths(root: str, whole: Any) -> Iterator[tuple[str, Any]]:
    """The paths into a value, breadth first."""
    level = [(root, whole)]
    for _ in range(_DEPTH):
        yield from level
        level = [
            (path + _accessor(key), item)
            for path, value in level
            for key, item in islice(_fields(value), PATHS_PER_NAME)
        ]


def _fields(value: Any) -> Iterator[tuple[str | int, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list) and value:
        yield 0, value[0]


def _accessor(key: str | int) -> str:
    return f".{key}" if _is_identifier(key) else f"[{json.dumps(key, ensure_ascii=False)}]"


def _is_identifier(key: str | int) -> bool:
    return bool(IDENTIFIER.fullmatch(str(key)))


def _is_unknown(value: Any) -> bool:
    return value is MISSING or (isinstance(value, dict) and any(each is MISSING for each in value.values()))
