"""The part of a file that both systems can play, and the order in which its inject nodes are fired."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace.importers import import_text
from headrace.importers.node_red import nodes_in
from headrace.project.folder import Project

SELF = "SELF_ADDRESS"
"""Stands for the server that plays the flow."""
START = 1_900_000_000
_OWN_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):1880")
_STRUCTURE = ("tab", "subflow", "group", "global-config")
_CLOSE, _APART = 0.373, 61.3

Raw = dict[str, Any]


@dataclass
class Trial:
    nodes: list[Raw]
    left_out: list[str]
    """Why some nodes are not played, along with all that is wired to them."""

    @classmethod
    def of(cls, path: Path) -> "Trial":
        text = _OWN_ADDRESS.sub(f"{SELF}/webhook", path.read_text("utf-8-sig"))
        reasons = _unsupported(path.name, text)
        nodes = _on_tabs(nodes_in(json.loads(text)))
        reasons |= {
            raw["id"]: reason for raw in nodes if raw["id"] not in reasons and (reason := _unplayable(raw))
        }
        settings = {raw["id"] for raw in nodes if "wires" not in raw and raw["type"] not in _STRUCTURE}
        dropped = _connected(nodes, set(reasons)) | settings
        return cls([raw for raw in nodes if raw["id"] not in dropped], sorted(set(reasons.values())))

    @property
    def text(self) -> str:
        return json.dumps(self.nodes)

    @property
    def watched(self) -> set[str]:
        debugs = (raw for raw in self.nodes if raw["type"] == "debug")
        return {raw["id"] for raw in debugs if raw.get("active", True)}

    @property
    def script(self) -> list[tuple[str | None, float]]:
        """Each inject and the seconds that follow it: first close together, so that they meet, and then apart."""
        tabs = {raw["id"] for raw in self.nodes if raw["type"] == "tab" and not raw.get("disabled")}
        injects = [
            raw["id"]
            for raw in self.nodes
            if raw["type"] == "inject" and raw["z"] in tabs and not raw.get("d")
        ]
        repeats = any(raw.get("repeat") for raw in self.nodes)
        apart = _APART / 20 if repeats else _APART
        return [
            (None, 2.25),
            *((id, _CLOSE) for id in injects),
            (None, apart),
            *((id, apart) for id in injects),
        ]


def _unsupported(name: str, text: str) -> dict[str, str]:
    """What the import's own report says cannot work, by node id."""
    with tempfile.TemporaryDirectory() as folder:
        bundle = import_text(name, text, Project(folder))
    drafts, reasons = {draft.id: draft for draft in bundle.drafts}, {}
    for item in bundle.report.items:
        node = drafts[item.flow].nodes.get(item.node, {}) if item.flow else {}
        if node.get("type") == item.kind == "placeholder" or "under env" in item.message:
            reasons[drafts[item.flow].origins.get(item.node, "/").partition("/")[2]] = item.message
    return reasons


def _unplayable(raw: Raw) -> str | None:
    if raw["type"].startswith(("mqtt", "factory-agent", "tls-config", "actions")):
        return "It needs a broker or a model."
    if (
        raw["type"] == "http request"
        and raw.get("url")
        and not re.match(rf"(http://)?{SELF}|\{{", raw["url"])
    ):
        return "It calls another server."
    return None


def _on_tabs(nodes: list[Raw]) -> list[Raw]:
    """Node-RED's runtime needs a tab and a place for each node. Every debug node is made to speak."""
    ids = {raw["id"] for raw in nodes}
    nodes = [{"z": "tab", "x": 0, "y": 0} | raw if "wires" in raw else raw for raw in nodes]
    nodes = [raw | {"tosidebar": True} if raw["type"] == "debug" else raw for raw in nodes]
    return [
        *({"id": z, "type": "tab", "label": ""} for z in {raw.get("z") for raw in nodes} - ids if z),
        *nodes,
    ]


def _connected(nodes: list[Raw], ids: set[str]) -> set[str]:
    pairs = []
    for raw in nodes:
        links = raw.get("links", [])
        ends = [
            *(id for output in raw.get("wires", []) for id in output),
            *([links] if isinstance(links, str) else links),
        ]
        ends += [raw["type"]] if raw["type"].startswith("subflow:") else []
        ends += (
            [f"subflow:{raw['z']}"]
            if any(each["type"] == f"subflow:{raw.get('z')}" for each in nodes)
            else []
        )
        ends += ["http"] if raw["type"] == "http in" or SELF in str(raw.get("url")) else []
        pairs += [{raw["id"], end} for end in ends]
    while more := {id for pair in pairs if pair & ids for id in pair} - ids:
        ids = ids | more
    return ids
