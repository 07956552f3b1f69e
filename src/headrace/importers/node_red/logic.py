"""inject, debug, function, change, range, template and json."""

import re
from typing import Any

from tzlocal import get_localzone_name

from headrace.importers.credentials import REFUSAL, is_secret
from headrace.importers.facilities import require_known_facilities
from headrace.importers.node_red.javascript import (
    if_readable,
    jsonata,
    key_of,
    mustache,
    read,
    refuse_parent,
    snippet,
    value_of,
    with_env,
    write,
)
from headrace.importers.node_red.source import Raw, SourceNode, constant, listed
from headrace.importers.scripts import js
from headrace.importers.translation import Translation, Unsupported

_FIELD = re.compile(r"[A-Za-z_]\w*")
_MODULES = "os|fs|path|crypto|child_process|moment|momentjs|lodash|_|axios|util|process|require"


def inject(source: SourceNode, translation: Translation) -> None:
    props = source.get("props")
    lines, fields = [], []
    for prop in listed(props) if isinstance(props, list) else [{"p": "payload"}, {"p": "topic"}]:
        path, value, type = prop.get("p"), prop.get("v", ""), prop.get("vt") or "str"
        if "v" not in prop and path == "payload":
            value, type = source.get("payload", ""), source.text("payloadType", "str")
        elif "v" not in prop and path == "topic":
            value = source.get("topic", "")
        type = "str" if type in ("string", "none") else type
        if path and (value or type != "jsonata"):
            _refuse_credential(path, value, type)
            lines.append(write(path, "msg", written := value_of(source, value, type)))
            if _FIELD.fullmatch(path) and type not in ("msg", "jsonata"):
                fields.append(f"{key_of(path)}: {written}")
    if not schedule(source, translation):
        translation.add("trigger")
    is_plain = len(fields) == len(lines)
    code = f"return {{{', '.join(fields)}}};" if is_plain else "\n".join(["msg = {};", *lines, "return msg;"])
    translation.script(code, "message")


def schedule(source: SourceNode, translation: Translation, role: str = "") -> bool:
    """Add the schedule in an inject node's settings, if they hold one."""
    every, cron, once = source.number("repeat"), source.text("crontab"), source.flag("once")
    if not (every > 0 or cron or once):
        return False
    when: dict[str, Any] = {"every": every} if every > 0 else {}
    if cron and not when:
        when = {"cronExpression": cron, "timezone": get_localzone_name() or "UTC"}
    wait = source.number("onceDelay", 0.1) if once else 0
    at_start: dict[str, Any] = {"once": once or None, "initialDelay": wait if wait > 0.1 else None}
    translation.add("scheduleTrigger", role, **when, **at_start, overlap="allow")
    if "timezone" in when:
        translation.note_difference(
            f"Its times are read in {when['timezone']}, this machine's zone, and no longer follow the server's."
        )
    return True


def debug(source: SourceNode, translation: Translation) -> None:
    shown = source.text("complete", "payload")
    path = "payload" if shown == "false" else shown.removeprefix("msg.")
    value = f"{{{{input.{path} ?? null}}}}"
    if source.get("targetType") == "jsonata":
        translation.script(f"return {{payload: {jsonata(source, shown)}}};", "value")
        value = "{{input.payload ?? null}}"
    elif not re.fullmatch(r"\w+(?:\.\w+|\[\d+\])*", path):
        translation.script(f"return {{payload: {read(path)}}};", "value")
        value = "{{input.payload ?? null}}"
    is_on = source.flag("active", True) or source.flag("console") or source.flag("tostatus")
    translation.add("debug", value=None if shown == "true" else value, enabled=None if is_on else False)
    if source.flag("tostatus"):
        translation.note_difference(
            "It shows its value in the log and the trace, and has no status text of its own."
        )


def function(source: SourceNode, translation: Translation) -> None:
    code, initialize, finalize = (source.text(key) for key in ("func", "initialize", "finalize"))
    if modules := [str(each.get("module")) for each in listed(source.get("libs"))]:
        raise Unsupported(
            f"Its script needs the npm modules {', '.join(modules)}, which scripts here do not have."
        )
    both = f"{code}\n{initialize}"
    require_known_facilities(both)
    refuse_parent(both)
    for name in re.findall(rf"""\bglobal\.get\(\s*["']({_MODULES})["']""", both):
        if not re.search(rf"""\bglobal\.set\(\s*["']{name}["']""", both):
            raise Unsupported(
                f"Its script takes the module {name} from settings.js, and scripts here have no modules."
            )
    if re.search(r"agentstate\.\w", both):
        translation.todo(
            'It uses a flag for each agent, such as "agentstate.ID". Here a flow has one flag, "agentstate".'
        )
    has_schedule = schedule(source, translation, "schedule")
    outputs = int(source.number("outputs", len(source.wires) or 1))
    start_up = with_env(source, initialize) if _has_statements(initialize) else ""
    name = translation.script(with_env(source, code), outputs=outputs, initialize=start_up)
    translation.entry = name if has_schedule else translation.entry
    if _has_statements(finalize) or re.search(r"""\bnode\.on\(\s*["']close""", both):
        translation.add_detached_placeholder(
            "on stop", "Code for when the flow stops is not run.", {"finalize": finalize}
        )


def _has_statements(code: str) -> bool:
    return bool(re.sub(r"(?m)^[ \t]*//.*$", "", code).strip())


def change(source: SourceNode, translation: Translation) -> None:
    rules = [_modern(rule) for rule in listed(source.get("rules")) or _single_rule(source)]
    if values := _plain_values(rules):
        translation.add("set", values=values)
        return
    code = "\n".join(if_readable(_sources(rule), "\n".join(_statements(source, rule))) for rule in rules)
    helpers = [snippet(name) for name in ("reaches", "replace") if re.search(rf"(?<![\w.]){name}\(", code)]
    translation.script("\n".join([*helpers, code, "return msg;"]))


def _sources(rule: Raw) -> list[str]:
    """The properties of the message that a rule needs."""
    if rule["t"] == "move":
        # Node-RED makes all other moves by way of a temporary property, and so does clear their target.
        is_direct = rule["tot"] != rule["pt"] or (rule["to"] in rule["p"] and rule["to"] != rule["p"])
        return [rule["p"]] if is_direct and rule["pt"] == "msg" else []
    fields = {"set": ["to"], "change": ["to", "from"]}.get(rule["t"], [])
    return [str(rule[field]) for field in fields if rule[f"{field}t"] == "msg"]


def _single_rule(source: SourceNode) -> list[Raw]:
    """Read a change node of the earliest versions, which had one rule and no list."""
    action = source.text("action").replace("replace", "set")
    rule = {"t": action, "p": source.text("property"), "from": source.text("from"), "to": source.text("to")}
    return [] if "rules" in source.raw else [rule | {"re": source.flag("reg")}]


def _modern(rule: Raw) -> Raw:
    is_copy = rule.get("t") == "set" and not rule.get("tot") and str(rule.get("to")).startswith("msg.")
    rule = {"pt": "msg", "tot": "msg" if is_copy else "str", "fromt": "str", "to": "", "from": ""} | {
        key: value for key, value in rule.items() if value not in ("", None)
    }
    if rule["t"] == "set":
        _refuse_credential(rule["p"], rule["to"], rule["tot"])
    return rule | {"fromt": "re"} if rule.get("re") else rule


def _refuse_credential(path: str, value: Any, type: str) -> None:
    if (
        type == "str"
        and len(str(value)) >= 8
        and is_secret(name := re.split(r"\W+", path.rstrip("\"']"))[-1])
        and name != "key"
    ):
        raise Unsupported(REFUSAL)


def _plain_values(rules: list[Raw]) -> dict[str, Any] | None:
    """The values for a `set` node that does the same as the rules, or None if a script is needed."""
    values = {}
    for rule in rules:
        if (rule["t"], rule["pt"]) != ("set", "msg") or rule["tot"] not in ("str", "num", "bool"):
            return None
        values[rule["p"]] = value = constant(rule["to"], rule["tot"])
        if not _FIELD.fullmatch(rule["p"]) or "{" in str(value) or "://" in str(value):
            return None
    return values


def _statements(source: SourceNode, rule: Raw) -> list[str]:
    path, scope = rule["p"], rule["pt"]
    if scope not in ("msg", "flow", "global"):
        raise ValueError(f"{scope} is not a place for a value")
    match rule["t"]:
        case "delete":
            return [write(path, scope, "undefined")]
        case "move":
            steps = (write(path, scope, "undefined"), write(rule["to"], rule["tot"], "moved"))
            return ["{", f"  const moved = {read(path, scope)};", *(f"  {step}" for step in steps), "}"]
        case "set":
            value = value_of(source, rule["to"], rule["tot"])
            return [write(path, scope, f"RED.util.cloneMessage({value})" if rule.get("dc") else value)]
        case "change":
            sought = value_of(source, rule["from"], rule["fromt"])
            return [
                write(
                    path,
                    scope,
                    f"replace({read(path, scope)}, {sought}, {value_of(source, rule['to'], rule['tot'])})",
                )
            ]
    raise Unsupported(f'It has a rule of the kind "{rule["t"]}".')


def range_(source: SourceNode, translation: Translation) -> None:
    (low, start), (high, end) = sorted(
        (source.number(f"{side}in"), source.number(f"{side}out")) for side in ("min", "max")
    )
    rounds, path = source.flag("round"), source.text("property", "payload")
    start, end = (-int(-start // 1), int(end // 1)) if rounds else (start, end)
    scaled = "(value - low) / (high - low) * (end - start) + start"
    limit = {
        "drop": "if (value < low || value > high) return;",
        "clamp": "value = Math.min(Math.max(value, low), high);",
        "roll": "value = ((value - low) % (high - low) + (high - low)) % (high - low) + low;",
    }
    lines = [
        snippet("known").strip(),
        f"const [low, high] = [{low}, {high}], [start, end] = [{start}, {end}];",
        f"if ({read(path)} === undefined) return msg;",
        f"let value = Number(known({read(path)}));",
        f'if (Number.isNaN(value)) return node.log("Not a number: " + {read(path)});',
        limit.get(source.text("action"), ""),
        write(path, "msg", f"Math.round({scaled})" if rounds else scaled),
        "return msg;",
    ]
    translation.script("\n".join(filter(None, lines)))


def template(source: SourceNode, translation: Translation) -> None:
    text, output = source.text("template"), source.text("output", "str")
    options = "{json: true}" if output == "json" else ""
    if source.text("syntax", "mustache") != "mustache" or (text and "{{" not in text):
        value = js(text) if text else 'msg.template ?? ""'
    elif text:
        value = mustache(source, text, options)
    else:
        value = f'await mustache(msg.template ?? "", msg{", " * bool(options)}{options})'
    value = {"json": f"JSON.parse({value})", "yaml": f"await parseYaml({value})"}.get(output, value)
    translation.script(
        f"{write(source.text('field', 'payload'), source.text('fieldType', 'msg'), value)}\nreturn msg;"
    )


def json(source: SourceNode, translation: Translation) -> None:
    path, action = source.text("property", "payload"), source.text("action")
    indent = ", null, 4" if source.flag("pretty") else ""
    parse, stringify = (
        write(path, "msg", "JSON.parse(value)"),
        write(path, "msg", f"JSON.stringify(value{indent})"),
    )
    lines = [
        f"const value = {read(path)};",
        "if (value === undefined) return msg;",
        'const isText = typeof value === "string" || Buffer.isBuffer(value);',
        f"if (isText) {parse}" if action != "str" else "",
        f"if (!isText) {stringify}" if action != "obj" else "",
        snippet("validate").strip() if source.flow.export.sets("schema") else "",
        "return msg;",
    ]
    if source.flow.export.sets("schema"):
        translation.note_difference("A value that fails msg.schema is described in other words.")
    translation.script("\n".join(filter(None, lines)))
