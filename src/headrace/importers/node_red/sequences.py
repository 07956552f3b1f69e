"""split and join."""

import re
from typing import Any

from headrace.common.values import from_json
from headrace.importers.node_red.javascript import jsonata, snippet, value_of
from headrace.importers.node_red.source import SourceNode
from headrace.importers.translation import Translation

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "e": "e", "f": "\f", "0": "\0"}


def _separator(written: str, type: str) -> Any:
    if type == "bin":
        return from_json(written or "[]")
    return re.sub(r"\\([nrtef0])", lambda found: _ESCAPES[found[1]], written)


def _unless(value: Any, default: Any) -> Any:
    return None if value == default else value


def split(source: SourceNode, translation: Translation) -> None:
    type = source.text("spltType", "str")
    translation.add(
        "split",
        property=_unless(source.text("property", "payload"), "payload"),
        separator=None if type == "len" else _unless(_separator(source.text("splt", "\\n"), type), "\n"),
        length=int(source.number("splt")) if type == "len" else None,
        batch=_unless(int(source.number("arraySplt", 1)), 1),
        keyTo=source.get("addname"),
        stream=source.flag("stream") or None,
    )


def join(source: SourceNode, translation: Translation) -> None:
    mode, build = source.text("mode", "auto"), source.text("build", "array")
    if mode == "auto":
        translation.add("join")
    elif mode == "reduce":
        _reduce(source, translation)
    else:
        separator = _separator(source.text("joiner"), source.text("joinerType", "str"))
        translation.add(
            "join",
            build=build,
            property=""
            if source.get("propertyType") == "full"
            else _unless(source.text("property", "payload"), "payload"),
            key=_unless(source.text("key", "topic"), "topic") if build == "object" else None,
            separator=(separator or None) if build in ("string", "buffer") else None,
            count=int(source.number("count")) or None,
            timeout=source.number("timeout") or None,
            accumulate=source.get("accumulate") is True or None,
            useParts=None if source.flag("useparts", True) else False,
        )


def _reduce(source: SourceNode, translation: Translation) -> None:
    order = "b.parts.index - a.parts.index" if source.flag("reduceRight") else "a.parts.index - b.parts.index"
    step = jsonata(
        source, source.text("reduceExp"), names="{A: total, I: msg.parts.index, N: sequence.length}"
    )
    fix_up = source.text("reduceFixup")
    result = jsonata(source, fix_up, "{}", "{A: total, N: sequence.length}") if fix_up else "total"
    lines = [
        "if (!msg.parts) return msg;",
        snippet("sequence").strip(),
        f"let total = {value_of(source, source.text('reduceInit'), source.text('reduceInitType', 'str'))};",
        f"for (msg of sequence.sort((a, b) => {order})) total = {step};",
        f"msg.payload = {result};",
        "return msg;",
    ]
    translation.script("\n".join(lines))
