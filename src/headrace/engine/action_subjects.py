"""Finds out whether two calls of one action have the same subject, although a model worded them differently."""

import re
from typing import Any

from headrace.common.values import to_text

_PROSE = re.compile(r"(reason|note|comment|message|description|text|memo|subject|summary|content)s?$", re.I)
_REMARK = re.compile(r"(reason|note|memo|explanation)s?$", re.I)
_AMOUNT = re.compile(r"amount|(sum|total|price|value|quantity|cents|payload)$", re.I)
_IDENTIFIER = re.compile(r"\d[a-z]|[a-z]\d|\d{3}")
_LONGEST_NAME = 3
"""The most words that can still name something, as in "order no. A1"."""


def without_remarks(value: Any) -> Any:
    """Arguments without the explanations that a model words differently each time."""
    if isinstance(value, dict):
        return {key: without_remarks(item) for key, item in sorted(value.items()) if not _REMARK.search(key)}
    return list(map(without_remarks, value)) if isinstance(value, list | tuple) else value


def subject_of(value: Any, name: str = "") -> Any:
    """What an action is about: its arguments without the wording and amounts that a model varies between tries."""
    if isinstance(value, dict):
        parts = [[key, part] for key, item in sorted(value.items()) if (part := subject_of(item, key))]
        words = [part for part in parts if isinstance(part[1], str) and not _IDENTIFIER.search(part[1])]
        # Beside an order number, a word such as "damaged" or "EUR" does not make it another order.
        has_identifier = any(isinstance(part[1], str) and part not in words for part in parts)
        return [part for part in parts if not (has_identifier and part in words)]
    if isinstance(value, list | tuple):
        return [subject_of(item, name) for item in value]
    if (
        isinstance(value, bool)
        or not isinstance(value, str | int)
        or _PROSE.search(name)
        or _AMOUNT.search(name)
    ):
        return None
    tokens = [re.sub(r"\W|_", "", each).casefold() for each in to_text(value).split(maxsplit=_LONGEST_NAME)]
    if 1 < len(tokens) <= _LONGEST_NAME:
        tokens = list(filter(_IDENTIFIER.search, tokens))
    return tokens[0] if len(tokens) == 1 else None
