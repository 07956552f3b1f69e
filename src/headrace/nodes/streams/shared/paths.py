"""Paths into a message, such as `payload.rows[0]["a b"]`."""

import re
from typing import Any

from pydantic_core import CoreSchema, core_schema

from headrace.script.scope import MISSING, child

_STEP = re.compile(r"""(?:^|\.)([^.\[\]\s"']+)|\[(\d+)\]|\["([^"]*)"\]|\['([^']*)'\]""")


class Path:
    """A path, as the type of a settings field. The empty path means the whole message."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, str) or _STEP.sub("", source):
            raise ValueError(f'"{source}" is not a path such as payload.rows[0].name')
        self.source = source
        self.keys = ["".join(groups) for groups in _STEP.findall(source)]

    def read(self, message: Any) -> Any:
        """The value, or MISSING."""
        for key in self.keys:
            message = child(message, key)
        return message

    def with_value(self, message: Any, value: Any) -> Any:
        """A copy of the message with the value at this path."""
        return _with(message, self.keys, value)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(cls)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return {"type": "string"}


def _with(container: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    key, inner = keys[0], child(container, keys[0])
    value = _with(inner, keys[1:], value)
    if isinstance(container, list) and key.isdecimal() and inner is not MISSING:
        return [*container[: int(key)], value, *container[int(key) + 1 :]]
    return (container if isinstance(container, dict) else {}) | {key: value}
