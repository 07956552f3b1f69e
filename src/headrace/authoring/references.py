"""Renames references to nodes inside templates and JavaScript. Literal text is left unchanged."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from headrace.script.expressions import Expression
from headrace.script.templates import parse

IDENTIFIER = re.compile(r"(?:[^\W\d]|\$)[\w$]*")
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_PATTERN = r"(?<![\w)\]])/(?![ /*])(?:\\.|[^/\\\n])+/"
_INSERTED = re.compile(r"(?<=\$\{)[^}]*")


class References:
    """`names` has the new name for each old one, and `owners` are objects keyed by node name, such as `nodes`."""

    def __init__(self, names: Mapping[str, str], owners: Collection[str]) -> None:
        self._names = names
        self._owners = owners
        hyphenated = "".join(rf"{re.escape(name)}(?![\w$-])|" for name in names if "-" in name)
        self._token = re.compile(
            rf"{_STRING}|{_PATTERN}|(?P<backticked>`(?:\\.|[^`\\])*`)"
            rf"|(?:(?<![\w$.])|(?<=\.\.\.))(?P<name>{hyphenated}{IDENTIFIER.pattern})"
            rf"(?:(?P<dot>\??\.)(?P<field>{IDENTIFIER.pattern})|\[(?P<quoted>{_STRING})\])?"
        )

    def in_templates(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.in_templates(key): self.in_templates(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.in_templates, value))
        if isinstance(value, str) and any(name in value for name in self._names):
            with suppress(ValueError):  # In a template that is not valid, code cannot be told from text.
                return self._in_template(value)
        return value

    def in_script(self, code: Any) -> Any:
        return self._token.sub(self._replace, code) if isinstance(code, str) else code

    def _in_template(self, text: str) -> str:
        done = ""
        for part in parse(text):
            braces, source, text = text.partition(part if isinstance(part, str) else part.source)
            done += braces + (source if isinstance(part, str) else self.in_script(source))
        return done + text

    def _replace(self, token: re.Match[str]) -> str:
        if token["backticked"]:
            return _INSERTED.sub(lambda code: self.in_script(code[0]), token[0])
        name = token["name"]
        if name is None:
            return token[0]
        rest = token[0][len(name) :]
        field = token["field"] or (token["quoted"] or "")[1:-1]
        if name in self._owners and field in self._names:
            rest = _member(self._names[field], token["dot"] or ".")
        if name not in self._names:
            return name + rest
        new = self._names[name]
        new = new if _is_usable_as_variable(new) else f"nodes{_member(new, '.')}"
        if rest or token[0] == token.string:
            return new + rest
        before, after = token.string[: token.start()].rstrip(), token.string[token.end() :].lstrip()
        is_key = before.endswith(("{", ",")) and _open_bracket(before) == "{"
        if (is_key and after.startswith(":")) or (
            IDENTIFIER.fullmatch(name) and not _is_usable_as_variable(name)
        ):
            return name
        # `{name}` is short for `{name: name}`, except in a function's parameters.
        return f"{name}: {new}" if is_key and "=>" not in after else new


def _is_usable_as_variable(name: str) -> bool:
    """Whether a name can be a variable. JavaScript reserves some, such as `delete` and `Date`."""
    with suppress(ValueError):
        return bool(IDENTIFIER.fullmatch(name) and Expression(f"({name})").paths)
    return False


def _open_bracket(code: str) -> str:
    opened = [""]
    for bracket in re.findall(r"[][(){}]", re.sub(_STRING, "", code)):
        opened = [*opened, bracket] if bracket in "([{" else opened[:-1] or opened
    return opened[-1]


def _member(name: str, dot: str) -> str:
    if IDENTIFIER.fullmatch(name):
        return dot + name
    return f"[{json.dumps(name, ensure_ascii=False)}]" if re.search(r"['\\]", name) else f"['{name}']"
