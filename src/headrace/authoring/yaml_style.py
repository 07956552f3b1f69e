"""How the editor writes a value in YAML."""

import base64
import json
import re
from typing import Any

_PLAIN = re.compile(r"(?:[^\W\d]|/|_)[^\n]*(?<![\s:])")
_ENDS_PLAIN = re.compile(r": | #")
_ENDS_PLAIN_IN_BRACKETS = re.compile(r"[,:?\[\]{}]")
# Older readers of YAML take these for booleans too.
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off"}


def document(values: dict[str, Any]) -> str:
    return "".join(f"{entry(key, value, 0)}\n" for key, value in values.items())


def inline(value: Any, *, in_brackets: bool = False) -> str:
    """On one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(inline_entry(*entry) for entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(item, in_brackets=True) for item in value) + "]"
    if isinstance(value, bytes):
        return f"!!binary {base64.b64encode(value).decode()}"
    if not isinstance(value, str):
        return json.dumps(value).replace("Infinity", ".inf").replace("NaN", ".nan")
    is_plain = (
        _PLAIN.fullmatch(value)
        and value.isprintable()
        and value.lower() not in _KEYWORDS
        and not re.fullmatch(r"[\d_.eE+-]+", value)
        and not (_ENDS_PLAIN_IN_BRACKETS.search(value) and in_brackets)
        and not _ENDS_PLAIN.search(value)
    )
    return value if is_plain else quoted(value)


def quoted(text: str, mark: str = '"') -> str:
    if mark == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return '"' + "".join(map(_escaped, text)) + '"'


def inline_entry(key: str, value: Any) -> str:
    return f"{inline(key, in_brackets=True)}: {inline(value, in_brackets=True)}"


def entry(key: str, value: Any, column: int) -> str:
    """`key: value`, for a key that stands at this column."""
    return f"{inline(key)}:{after_colon(value, column + 2)}"


def after_colon(value: Any, column: int) -> str:
    """What follows a key's colon. Further lines start at this column."""
    margin = "\n" + " " * column
    if _is_paragraphs(value):
        lines = value.removesuffix("\n").split("\n")
        heading = " |" if value.endswith("\n") else " |-"
        return heading + "".join(margin + line if line else "\n" for line in lines)
    if isinstance(value, dict) and value:
        return "".join(margin + entry(key, item, column) for key, item in value.items())
    if isinstance(value, list) and any(isinstance(each, dict | list) for each in value):
        return "".join(margin + item(each, column) for each in value)
    return f" {inline(value)}"


def item(value: Any, column: int, *, on_one_line: bool = False) -> str:
    """`- value`, for a dash that stands at this column."""
    if isinstance(value, dict) and value and not on_one_line and "source" not in value:
        return f"- {after_colon(value, column + 2).lstrip()}"
    return f"- {inline(value)}"


def _is_paragraphs(value: Any) -> bool:
    return (
        isinstance(value, str)
        and "\n" in value
        and value.replace("\n", "").isprintable()
        and not value[0].isspace()
        and not value.removesuffix("\n")[-1].isspace()
    )


def _escaped(character: str) -> str:
    if character.isprintable() or character < "\x7f":
        return json.dumps(character, ensure_ascii=False)[1:-1]
    return f"\\U{ord(character):08x}"
