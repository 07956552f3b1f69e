"""The switch node, as a script with an output for each rule."""

import textwrap
from typing import Any

from headrace.importers.node_red.javascript import jsonata, snippet, value_of
from headrace.importers.node_red.source import Raw, SourceNode, listed
from headrace.importers.scripts import js
from headrace.importers.translation import Translation, Unsupported

_SIZED = '(typeof value === "string" || (typeof value === "object" && value !== null))'
_TESTS = {
    "eq": "value == {a}",
    "neq": "value != {a}",
    "lt": "value < {a}",
    "lte": "value <= {a}",
    "gt": "value > {a}",
    "gte": "value >= {a}",
    "btwn": "(value >= {a} && value <= {b}) || (value <= {a} && value >= {b})",
    "cont": "String(value).includes({a})",
    "regex": "new RegExp({a}{flags}).test(value)",
    "true": "value === true",
    "false": "value === false",
    "null": "value == null",
    "nnull": "value != null",
    "empty": f"{_SIZED} && Object.keys(value).length === 0",
    "nempty": f"{_SIZED} && Object.keys(value).length > 0",
    "hask": "value != null && Object.hasOwn(value, {a})",
    "head": "msg.parts.index < {a}",
    "tail": "msg.parts.count - {a} <= msg.parts.index",
    "index": "msg.parts.index >= {a} && msg.parts.index <= {b}",
}
_ORDER = ("lt", "lte", "gt", "gte", "btwn")
_TYPES = {
    "array": "Array.isArray(value)",
    "buffer": "Buffer.isBuffer(value)",
    "null": "value === null",
    "number": 'typeof value === "bigint" || (typeof value === "number" && !Number.isNaN(value))',
    "object": 'typeof value === "object" && value !== null && !Array.isArray(value) && !Buffer.isBuffer(value)',
    "json": "(() => { try { return JSON.parse(value), true; } catch { return false; } })()",
}


def switch(source: SourceNode, translation: Translation) -> None:
    rules, stops = listed(source.get("rules")), source.get("checkall") == "false"
    subject = value_of(source, source.text("property", "payload"), source.text("propertyType", "msg"))
    lines, since = [f"const value = {subject};", "const outputs = [];"], 0
    if any("prev" in (rule.get("vt"), rule.get("v2t")) for rule in rules):
        lines += ['const previous = context.get("previous");', 'context.set("previous", value ?? null);']
    if any(map(_compares_numbers, rules)):
        lines += [snippet("known").strip(), "const reading = known(value);"]
    for index, rule in enumerate(rules):
        if rule.get("t") == "else":
            test, since = f"outputs.length <= {since}" if since else "!outputs.length", index
        else:
            test = _test(source, rule)
        lines.append(f"{'else ' * (stops and index > 0)}if ({test}) outputs[{index}] = msg;")
    code = "\n".join([*lines, "return outputs;"])
    repairs = source.flag("repair")
    if repairs or any(rule.get("t") == "tail" for rule in rules):
        body = code if "`" in code else textwrap.indent(code, "  ")
        code = (
            f"async function route(msg) {{\n{body}\n}}\nif (msg.parts?.id === undefined) return route(msg);\n"
        )
        code += snippet("sequence") + (
            snippet("renumber") if repairs else "for (const each of sequence) node.send(await route(each));"
        )
    translation.script(code, outputs=len(rules))


def _test(source: SourceNode, rule: Raw) -> str:
    kind = rule.get("t")
    if kind == "istype":
        return _TYPES.get(rule["v"], f"typeof value === {js(rule['v'])}")
    if kind == "jsonata_exp":
        return f"{jsonata(source, rule['v'], names='{I: msg.parts?.index, N: msg.parts?.count}')} === true"
    if kind not in _TESTS:
        raise Unsupported(f'It has a rule of the kind "{kind}".')
    test = _TESTS[kind].replace("value", "reading") if _compares_numbers(rule) else _TESTS[kind]
    operands = {
        name: (_known_operand if kind in _ORDER else _operand)(source, rule.get(key, ""), rule.get(f"{key}t"))
        for name, key in (("a", "v"), ("b", "v2"))
        if f"{{{name}}}" in test
    }
    return test.format(**operands, flags=', "i"' if rule.get("case") else "")


def _compares_numbers(rule: Raw) -> bool:
    """Such a rule is false for a missing reading, although Node-RED treats null and empty text as 0."""
    is_zero = rule.get("vt") == "num" and str(rule.get("v")) == "0"
    return rule.get("t") in _ORDER or (rule.get("t") == "eq" and is_zero)


def _known_operand(source: SourceNode, written: Any, type: str | None) -> str:
    if type == "prev":  # The first message is compared with 0, as in Node-RED.
        return "(previous === undefined ? 0 : known(previous))"
    operand = _operand(source, written, type)
    return f"known({operand})" if type in ("msg", "flow", "global", "jsonata", "env") else operand


def _operand(source: SourceNode, written: Any, type: str | None) -> str:
    if type == "prev":
        return "previous"
    try:
        value = value_of(source, written, type or "num")
    except ValueError:
        return value_of(source, written, "str")
    return f"({value})" if type == "env" and " " in value else value
