"""Node-RED exports. Each tab, and each instance of a subflow, becomes a flow in which the value on an edge is `msg`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.importers.bundle import Bundle
from headrace.importers.credentials import without_secrets_in
from headrace.importers.node_red import (
    agents,
    catching,
    http,
    links,
    logic,
    mqtt,
    sequences,
    switch,
    timing,
    wiring,
)
from headrace.importers.node_red.source import (
    Export,
    Raw,
    SourceFlow,
    SourceNode,
    listed,
    text_in,
    with_variables,
)
from headrace.importers.scripts import tidy
from headrace.importers.translation import Translation, Unsupported, placeholder

MAX_EXPANDED = 50_000
MAX_FLOWS = 1000
_SCALE = 2
"""Headrace draws a node about twice as large."""
_MAX_STEPS = 1_000_000
"""Node-RED has no step limit, and after a split each part costs one step at each node."""
_DRAWINGS = ("comment", "group", "tab")

TRANSLATORS: dict[str, Callable[[SourceNode, Translation], None]] = {
    "inject": logic.inject,
    "debug": logic.debug,
    "function": logic.function,
    "change": logic.change,
    "range": logic.range_,
    "template": logic.template,
    "json": logic.json,
    "switch": switch.switch,
    "delay": timing.delay,
    "trigger": timing.trigger,
    "rbe": timing.rbe,
    "split": sequences.split,
    "join": sequences.join,
    "catch": catching.catch,
    "junction": links.junction,
    "link in": links.junction,
    "link out": links.link_out,
    "link call": links.link_call,
    "http in": http.http_in,
    "http response": http.http_response,
    "http request": http.http_request,
    "mqtt in": mqtt.mqtt_in,
    "mqtt out": mqtt.mqtt_out,
    "factory-agent-states": agents.states,
    "factory-agent-deepseek": agents.model,
    "factory-agent-gemini": agents.model,
    "actions": agents.actions,
}


def nodes_in(data: Any) -> list[Raw]:
    """The nodes of an export, which is a list, the admin API's wrapper around one, or a single node."""
    if isinstance(data, dict):
        data = [data] if "wires" in data else data.get("flows")
    nodes = [raw for raw in listed(data) if isinstance(raw.get("type"), str) and text_in(raw, "id")]
    return nodes if any("wires" in raw or raw["type"] in ("tab", "subflow") for raw in nodes) else []


def translate(bundle: Bundle, title: str, data: Any) -> None:
    bundle.format = "Node-RED"
    export = Export(nodes_in(data), bundle.report)
    env: dict[str, Any] = {}
    if isinstance(data, list) and len(data) > len(export.by_id):
        bundle.report.add(
            "difference", "Entries without an id or a type, or with an id that is taken, are left out."
        )
    for config in export.of_type("global-config"):
        env = with_variables(env, config)
    subflows = {text_in(raw, "id") for raw in export.of_type("subflow")}
    for id in export.members:
        if id not in subflows:
            tab = export.by_id.get(id, {})
            label = text_in(tab, "label") or title
            own = with_variables(env | {"NR_FLOW_ID": id, "NR_FLOW_NAME": label}, tab)
            _open(
                bundle,
                SourceFlow(export, bundle.draft(label, is_disabled=tab.get("disabled") is True), own),
                id,
            )
    used = {flow.instance.type.removeprefix("subflow:") for flow in export.flows if flow.instance}
    for id in sorted(subflows & export.members.keys() - used):
        label = text_in(export.by_id[id], "name") or id
        bundle.report.add("difference", f'No tab uses the subflow "{label}", so it is in flows/disabled.')
        _open(
            bundle,
            SourceFlow(export, bundle.draft(label, is_disabled=True), with_variables(env, export.by_id[id])),
            id,
        )
    for flow in export.flows:
        for source in flow.nodes.values():
            _build(source)
    for flow in export.flows:
        wiring.wire(flow)
    for flow in export.flows:
        catching.add_catching(flow)


def _open(bundle: Bundle, flow: SourceFlow, id: str) -> None:
    """Name a tab's nodes, and make a `SourceFlow` for each subflow instance on it."""
    export, draft, members = flow.export, flow.draft, flow.export.members.get(id, [])
    export.flows.append(flow)
    export.expanded += len(members) + 1
    if export.expanded > MAX_EXPANDED or len(export.flows) > MAX_FLOWS:
        raise HeadraceError(
            "too_large",
            f"With its subflows written out, the file has over {MAX_EXPANDED:,} nodes or {MAX_FLOWS:,} flows.",
        )
    comments = (raw for raw in members if raw["type"] == "comment")
    texts = [
        text_in(export.by_id.get(id, {}), "info"),
        *(f"{text_in(raw, 'name')}\n{text_in(raw, 'info')}" for raw in comments),
    ]
    description = tidy(without_secrets_in("\n\n".join(text.strip() for text in texts)).expandtabs(4))
    draft.heading |= {"description": description, "maxSteps": _MAX_STEPS}
    if draft.is_disabled and id in export.by_id and export.by_id[id]["type"] == "tab":
        bundle.report.add(
            "difference", "It is disabled, so it is in flows/disabled. Move it up to deploy it.", draft.id
        )
    for raw in members:
        if raw["type"] not in _DRAWINGS:
            source = flow.nodes[text_in(raw, "id")] = SourceNode(raw, flow)
            source.translation = Translation(
                bundle, draft, f"{draft.id}/{source.id}", source.name, source.label
            )
            draft.place(source.name, raw.get("x"), raw.get("y"), _SCALE)
            export.links += [source] if source.type in ("link in", "link call") and not raw.get("d") else []
    for source in flow.nodes.values():
        definition = export.by_id.get(source.type.removeprefix("subflow:"), {})
        around = [each.instance.type for each in flow.lineage() if each.instance]
        if (
            definition.get("type") == "subflow"
            and source.type not in around
            and len(around) < 20
            and not source.raw.get("d")
        ):
            own = {"NR_SUBFLOW_ID": source.id, "NR_SUBFLOW_NAME": source.label}
            inner = bundle.draft(f"{draft.heading['name']}: {source.name}", is_disabled=draft.is_disabled)
            source.inner = SourceFlow(
                export, inner, with_variables(source.env | own, definition, source.raw), source
            )
            _open(bundle, source.inner, text_in(definition, "id"))


def _build(source: SourceNode) -> None:
    translation = source.translation
    if source.raw.get("d") is True:
        settings = placeholder(
            "It was disabled, and no edge leads here.", source.type, source.own_settings, 0
        )
        translation.add("placeholder", **settings)
        translation.bundle.report.add(
            "difference", "It is disabled, and kept as a placeholder.", translation.draft.id, translation.name
        )
        translation.entry, translation.exits = None, []
        return
    translator = links.junction if source.inner else TRANSLATORS.get(source.type, _refuse)
    translation.build(
        partial(translator, source, translation), source.type, source.own_settings, len(source.wires)
    )
    if source.inner:
        translation.exits = []  # Its outputs are inside.
    if translation.draft.nodes.get(translation.name, {}).get("type") == "placeholder":
        source.links = []


def _refuse(source: SourceNode, _: Translation) -> None:
    if source.type.startswith("subflow:"):
        raise Unsupported("Its subflow is not in the file, or holds itself.")
    if source.type.startswith(("ui_", "ui-")):
        raise Unsupported("Headrace has no dashboard.")
    raise Unsupported(f'Headrace has no node like "{source.type}".')
