"""Writes Node-RED's typed values and property paths as JavaScript."""

import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

from jsonata import Jsonata

from headrace.common.values import from_json, to_text
from headrace.importers.node_red.source import VARIABLE, SourceNode, constant, env_value
from headrace.importers.scripts import js
from headrace.importers.translation import Unsupported

_NAME = r"[A-Za-z_$][\w$]*"
_PLAIN_PATH = re.compile(rf"{_NAME}(?:\.{_NAME}|\[\d+\])*")
_NAMES_MSG = re.compile(r"""(?<![\w'".])msg(?![\w'"])""")
"""Early versions of Node-RED wrote JSONata paths with a leading `msg`."""
_DATES = {"": "Date.now()", "iso": "new Date().toISOString()", "object": "new Date()"}


@cache
def snippet(name: str) -> str:
    return (files(__package__) / "scripts" / f"{name}.js").read_text("utf-8")


def key_of(name: str) -> str:
    return name if re.fullmatch(_NAME, name) else js(name)


def read(path: str, scope: str = "msg") -> str:
    if scope != "msg":
        return f"{scope}.get({_variable(path)})"
    path = path.removeprefix("msg.")
    if _PLAIN_PATH.fullmatch(path):
        return "msg." + path.replace(".", "?.").replace("[", "?.[")
    return f"RED.util.getMessageProperty(msg, {js(path)})"


def if_readable(paths: list[str], statement: str) -> str:
    """Node-RED skips a rule that reads a property of a missing object. Only a missing last part gives `undefined`."""
    tests = []
    for path in (path.removeprefix("msg.") for path in paths):
        if not _PLAIN_PATH.fullmatch(path):
            tests.append(f"reaches({js(path)})")
        elif parent := re.sub(r"(?:^|[.\[])[^.\[]+$", "", path):
            tests.append(f"{read(parent)} != null")
    return f"if ({' && '.join(tests)}) {statement}" if tests else statement


def write(path: str, scope: str, value: str) -> str:
    """A statement. Writing `undefined` deletes."""
    if scope != "msg":
        return f"{scope}.set({_variable(path)}, {value});"
    path = path.removeprefix("msg.")
    if re.fullmatch(_NAME, path):
        return f"delete msg.{path};" if value == "undefined" else f"msg.{path} = {value};"
    return f"RED.util.setMessageProperty(msg, {js(path)}, {value});"


def value_of(source: SourceNode, written: Any, type: str) -> str:
    text = "" if written is None else to_text(written)
    match type:
        case "msg" | "flow" | "global":
            return read(text, type)
        case "jsonata":
            return jsonata(source, text)
        case "env":
            return _env(source, text)
        case "bin":
            return f"Buffer.from({js(from_json(text))})"
        case "re":
            return f"new RegExp({js(text)})"
        case "date" if text in _DATES:
            return _DATES[text]
        case "date":
            raise Unsupported(f'It writes a time as "{text}", which needs Moment.js.')
        case "str" | "num" | "bool" | "json" | "null":
            return js(constant(text, type))
    raise Unsupported(f'It has a value of the type "{type}".')


def jsonata(source: SourceNode, expression: str, input: str = "msg", names: str = "") -> str:
    if "$moment" in expression:
        raise Unsupported("Its JSONata uses $moment, which needs Moment.js.")

    def fill(found: re.Match[str]) -> str:
        if found[2] not in source.env:
            _ask_to_declare(source, found[2])
            return found[0]
        return json.dumps(source.env[found[2]], ensure_ascii=False)

    expression = re.sub(
        r"""\$env\(\s*(["'])([^"']*)\1\s*\)""", fill, expression.strip().replace("\r\n", "\n")
    )
    refuse_parent(expression)
    try:
        Jsonata(expression)
    except Exception as error:  # Its parser raises errors of many kinds.
        raise Unsupported(f"Its JSONata is not valid: {error}.") from None
    if input == "msg" and _NAMES_MSG.search(expression):
        input = "{msg}"
    return f"(await jsonata({js(expression)}, {input}{', ' * bool(names)}{names}))"


def mustache(source: SourceNode, template: str, options: str = "") -> str:
    template = re.sub(r"(\{\{[{#^/&\s]*(?:flow|global))\[\w+\]", r"\1", template)
    names = re.findall(r"\{\{[{#^&\s]*env\.([^\s}]+)", template)
    for name in set(names) - source.env.keys():
        _ask_to_declare(source, name)
    known = {name: source.env[name] for name in names if name in source.env}
    view = f"{{env: {js(known)}, ...msg}}" if known else "msg"
    return f"await mustache({js(template)}, {view}{', ' * bool(options)}{options})"


def with_env(source: SourceNode, code: str) -> str:
    """Wrap a script so that `env.get` also finds the variables of its tab, group or subflow."""
    uses = re.findall(r"""\benv\.get\((?:\s*["'`]([^"'`]*)["'`]\s*\))?""", code)
    for name in set(uses) - source.env.keys() - {""}:
        _ask_to_declare(source, name)
    known = {name: value for name, value in source.env.items() if name in uses or "" in uses}
    return (
        f"const env = {{get: (name) => ({js(known)})[name] ?? globalThis.env.get(name)}};\n{code}"
        if known
        else code
    )


def _env(source: SourceNode, written: str) -> str:
    try:
        return js(env_value(source.env, written))
    except KeyError:
        pieces = VARIABLE.split(written) if VARIABLE.search(written) else ["", written, ""]
    for at, name in enumerate(pieces):
        if at % 2 and name not in source.env:
            _ask_to_declare(source, name)
            pieces[at] = f'(env.get({js(name)}) ?? "")'
        else:
            pieces[at] = js(to_text(source.env[name])) if at % 2 else name and js(name)
    return " + ".join(filter(None, pieces))


def _ask_to_declare(source: SourceNode, name: str) -> None:
    if name not in source.translation.bundle.project.settings.env:
        source.translation.todo(
            f"The variable {name} is secret or has no value in the file. Set it under env in headrace.yaml."
        )


def refuse_parent(text: str) -> None:
    if "$parent." in text:
        raise Unsupported("It reaches the variables of the flow around its subflow ($parent).")


def _variable(path: str) -> str:
    path = re.sub(r"^#:\(\S+?\)::", "", path)  # There is one store, and it is on disk.
    refuse_parent(path)
    if "[msg" in path:
        return f"RED.util.normalisePropertyExpression({js(path)}, msg, true)"
    return js(path)
