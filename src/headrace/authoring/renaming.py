"""Gives nodes new names wherever a flow refers to them: edges, jumps, templates, conditions and layout."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

_TEMPLATE = re.compile(r"(?<=\{\{).*?(?=\}\})", re.DOTALL)
_IDENTIFIER = re.compile(r"(?:[^\W\d]|\$)[\w$]*")
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_CONDITIONS = ("condition", "when")
_NOT_TEMPLATES = ("type", "name", "code")


def parts(flow: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """A flow's nodes or edges, without any that are too broken to draw."""
    written = flow.get(key)
    return [part for part in written if isinstance(part, dict)] if isinstance(written, list) else []


def name_of(part: Mapping[str, Any], key: str = "name") -> str:
    return str(part.get(key, "")).strip()


def rename(flow: dict[str, Any], stem: str, names: Mapping[str, str]) -> None:
    """All at once and in place. `names` has the new name for each old one."""
    nodes, edges = parts(flow, "nodes"), parts(flow, "edges")
    # A merge emits `{source name: output}`, so names also follow it, and the `input` after it.
    merges = {name_of(node) for node in nodes if node.get("type") == "merge"}
    after_merge = merges | {name_of(edge, "target") for edge in edges if name_of(edge, "source") in merges}
    for part in [*nodes, *edges]:
        sees_merge = name_of(part) in after_merge if "name" in part else name_of(part, "source") in merges
        references = _References(names, {"nodes", *merges, *(["input"] if sees_merge else [])})
        part.update({key: references.within(key, part[key]) for key in part if key not in _NOT_TEMPLATES})
    for group, key in ((nodes, "name"), (nodes, "targetNodeId"), (edges, "source"), (edges, "target")):
        for part in group:
            if name_of(part, key) in names:
                part[key] = names[name_of(part, key)]
    redirect_jumps(flow, {f"{stem}/{old}": f"{stem}/{new}" for old, new in names.items()})
    if isinstance(flow.get("layout"), dict):
        flow["layout"] = {names.get(name, name): place for name, place in flow["layout"].items()}


def redirect_jumps(flow: dict[str, Any], targets: Mapping[str, str]) -> None:
    """A call to a flow names a node only as `file-stem/name`."""
    for node in parts(flow, "nodes"):
        for key in ("targetNodeId", "flow") if "/" in name_of(node, "flow") else ("targetNodeId",):
            if name_of(node, key) in targets:
                node[key] = targets[name_of(node, key)]


class _References:
    """`owners` are the names whose fields are the names of nodes."""

    def __init__(self, names: Mapping[str, str], owners: Collection[str]) -> None:
        self._names = names
        self._owners = owners
        hyphenated = "".join(rf"{re.escape(name)}(?![\w$-])|" for name in names if "-" in name)
        self._token = re.compile(
            rf"{_STRING}|(?P<name>(?<![\w$.])(?:{hyphenated}{_IDENTIFIER.pattern}))"
            rf"(?:(?P<dot>\??\.)(?P<field>{_IDENTIFIER.pattern})|\[(?P<quoted>{_STRING})\])?"
        )

    def within(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: self.within(inner, item) for inner, item in value.items()}
        if isinstance(value, list):
            return [self.within(key, item) for item in value]
        if not isinstance(value, str):
            return value
        if key in _CONDITIONS and "{{" not in value:
            return self._token.sub(self._replace, value)
        return _TEMPLATE.sub(lambda found: self._token.sub(self._replace, found[0]), value)

    def _replace(self, token: re.Match[str]) -> str:
        name, before, after = token["name"], token.string[: token.start()], token.string[token.end() :]
        is_key = before.rstrip().endswith(("{", ",")) and after.lstrip().startswith(":")
        if name is None or (is_key and token[0] == name):
            return token[0]
        rest = token[0][len(name) :]
        field = token["field"] or (token["quoted"] or "")[1:-1]
        if name in self._owners and field in self._names:
            rest = _member(self._names[field], token["dot"] or ".")
        if name in self._names:
            new = self._names[name]
            name = new if _IDENTIFIER.fullmatch(new) else f"nodes{_member(new, '.')}"
        return name + rest


def _member(name: str, dot: str) -> str:
    if _IDENTIFIER.fullmatch(name):
        return dot + name
    return f"[{json.dumps(name, ensure_ascii=False)}]" if re.search(r"['\\]", name) else f"['{name}']"
