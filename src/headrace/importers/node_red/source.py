"""A Node-RED export as it is written: its nodes, the tabs and subflow instances that hold them, and their env."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from headrace.common.values import from_json, to_json, to_text
from headrace.importers.credentials import is_secret
from headrace.importers.draft import Draft
from headrace.importers.report import Report
from headrace.importers.translation import Translation, Unsupported
from headrace.nodes.streams.shared.fields import MOST_OUTPUTS

Raw = dict[str, Any]
VARIABLE = re.compile(r"\$\{([^}]+)\}")
_AS_SETTING = re.compile(r"\$\{([^}]+)\}|\$\(([^\s()]+)\)")
_NUMBER = re.compile(r"[-+]?(?:(?P<whole>[0-9]+)|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|Infinity)")
_STRUCTURAL_KEYS = ("id", "type", "z", "g", "x", "y", "w", "h", "wires", "name", "l", "d", "info", "icon")
_MAY_BE_CODE = ("func", "initialize", "finalize", "template")


def listed(value: Any, kind: type = dict) -> list[Any]:
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def text_in(raw: Raw, key: str) -> str:
    value = raw.get(key)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return to_text(value) if isinstance(value, str | int | float) else ""


class Export:
    def __init__(self, nodes: list[Raw], report: Report) -> None:
        self.report = report
        self.expanded = 0
        """How many nodes there are once each subflow is copied for each of its instances."""
        self.by_id = {text_in(raw, "id"): raw for raw in nodes}
        self.members: dict[str, list[Raw]] = {}
        """The nodes on each tab or subflow."""
        self.flows: list[SourceFlow] = []
        self.links: list[SourceNode] = []
        self._seen: set[str] = set()
        self.sets = cache(self._sets)
        self.of_type = cache(self._of_type)
        for raw in self.by_id.values():
            if "wires" in raw or ("x" in raw and raw["type"] != "subflow"):
                self.members.setdefault(text_in(raw, "z"), []).append(raw)

    def _of_type(self, type: str) -> list[Raw]:
        return [raw for raw in self.by_id.values() if raw["type"] == type]

    def is_first(self, subject: str) -> bool:
        """True only the first time for each subject, so that the report mentions a shared problem once."""
        is_first = subject not in self._seen
        self._seen.add(subject)
        return is_first

    def _sets(self, field: str) -> bool:
        """Whether anything in the file may put this field on a message."""
        return re.search(rf"\b{field}\b", self._sources_of_fields) is not None

    @cached_property
    def _sources_of_fields(self) -> str:
        keys = ("func", "initialize", "props", "rules", "field", "addname")
        written = to_json([raw[key] for raw in self.by_id.values() for key in keys if key in raw]).decode()
        return re.sub(r"\\.", " ", written)  # Otherwise the t of a `\t` would join the next word.


@dataclass(eq=False)
class SourceFlow:
    """A tab, or one instance of a subflow. Each becomes a flow."""

    export: Export
    draft: Draft
    env: dict[str, Any]
    instance: "SourceNode | None" = None
    nodes: dict[str, "SourceNode"] = field(default_factory=dict)
    jumps: dict[str, str] = field(default_factory=dict)
    """The name of this flow's jumpToNode for each target in another flow."""
    missing: dict[str, str] = field(default_factory=dict)
    """The placeholder for each id that a wire leads to but that is not in the file."""

    def lineage(self) -> Iterator["SourceFlow"]:
        yield self
        if self.instance:
            yield from self.instance.flow.lineage()


def constant(written: Any, type: str) -> Any:
    """The value of a type that needs no script. Raises KeyError for any other type."""
    text = to_text(written)
    if type == "json":
        return from_json(text)
    if type != "num":
        return {"str": text, "bool": text.lower() == "true", "null": None}[type]
    if number := _NUMBER.fullmatch(text.strip() or "0"):
        return int(number[0]) if number["whole"] else float(number[0])
    if re.fullmatch(r"\s*0[xXbBoO][0-9a-fA-F]+\s*", text):
        return int(text, 0)
    raise ValueError(f'"{text}" is not a number')


def variable_in(setting: Any) -> str | None:
    """Node-RED fills a setting that is exactly `${NAME}` or, as it was first written, `$(NAME)`."""
    found = _AS_SETTING.fullmatch(setting) if isinstance(setting, str) else None
    return (found[1] or found[2]) if found else None


def with_variables(outer: dict[str, Any], *owners: Raw) -> dict[str, Any]:
    """Add the variables that `owners` declare.

    Values are copied into the nodes that use them, so credentials, and variables named like one, stay unset.
    """
    env = dict(outer)
    declared = {text_in(entry, "name"): entry for owner in owners for entry in listed(owner.get("env"))}
    # A variable that refers to others may refer to its siblings, so it is resolved last.
    for name, entry in sorted(declared.items(), key=lambda each: each[1].get("type") == "env"):
        type, value = text_in(entry, "type"), entry.get("value", "")
        try:
            if is_secret(name) or type in ("cred", "jsonata", "bin"):
                raise ValueError
            if type == "env":
                value = env_value(outer if "$parent." in str(value) else env, to_text(value))
            elif other := variable_in(value):
                value = env_value(outer, other)
            elif type in ("num", "json", "bool"):
                value = constant(value, type)
            env[name] = value
        except (ValueError, KeyError):
            env.pop(name, None)
    return env


def env_value(env: dict[str, Any], written: str) -> Any:
    """The value of `NAME`, `${NAME}`, or text with several. Raises KeyError for one that is not set."""
    if whole := VARIABLE.fullmatch(written):
        written = whole[1]
    if VARIABLE.search(written):
        return VARIABLE.sub(lambda found: to_text(env_value(env, found[1])), written)
    return env[written if written in env else written.removeprefix("$parent.")]


class SourceNode:
    """One Node-RED node in one tab or subflow instance."""

    def __init__(self, raw: Raw, flow: SourceFlow) -> None:
        self.raw = raw
        self.flow = flow
        self.id, self.type, self.label = (text_in(raw, key) for key in ("id", "type", "name"))
        self.wires = [listed(output, str) for output in listed(raw.get("wires"), list)][:MOST_OUTPUTS]
        self.inner: SourceFlow | None = None
        """For an instance of a subflow, its own copy of the subflow."""
        definition = flow.export.by_id.get(self.type.removeprefix("subflow:"), {})
        self.name = flow.draft.name_for(self.label, text_in(definition, "name"), self.type)
        self.links: list[tuple[str, str, SourceNode]] = []
        """Link wires, which are not drawn: from a node and port of its translation, to a node in any flow."""
        self.translation: Translation

    @cached_property
    def groups(self) -> list[Raw]:
        """The groups that contain this node, innermost first."""
        found: dict[str, Raw] = {}
        raw = self.raw
        while (id := text_in(raw, "g")) in self.flow.export.by_id and id not in found:
            raw = found[id] = self.flow.export.by_id[id]
        return [*found.values()]

    @cached_property
    def env(self) -> dict[str, Any]:
        env = self.flow.env
        for group in reversed(self.groups):
            own = {"NR_GROUP_ID": text_in(group, "id"), "NR_GROUP_NAME": text_in(group, "name")}
            env = with_variables(env | own, group)
        return env | {"NR_NODE_ID": self.id, "NR_NODE_NAME": self.label}

    @property
    def own_settings(self) -> Raw:
        return {key: value for key, value in self.raw.items() if key not in _STRUCTURAL_KEYS}

    @cached_property
    def settings(self) -> Raw:
        own = self.own_settings.items()
        return {key: value if key in _MAY_BE_CODE else self._filled(value) for key, value in own}

    def get(self, key: str, default: Any = None) -> Any:
        """A setting. Node-RED writes one that is not set as empty text."""
        return default if self.settings.get(key) in (None, "") else self.settings[key]

    def text(self, key: str, default: str = "") -> str:
        return to_text(self.get(key, default))

    def number(self, key: str, default: float = 0) -> float:
        number = float(self.get(key, default))
        return int(number) if number == int(number) else number

    def flag(self, key: str, default: bool = False) -> bool:
        return self.get(key, default) in (True, "true")

    def _filled(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        if isinstance(value, dict):
            is_read_later = "env" in value.values()
            return value if is_read_later else {key: self._filled(item) for key, item in value.items()}
        if not (name := variable_in(value)):
            return value
        try:
            return env_value(self.env, name)
        except KeyError:
            raise Unsupported(f"A setting is {value}, and the file does not say what that is.") from None
