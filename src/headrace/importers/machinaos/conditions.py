"""The conditions on MachinaOs edges, as JavaScript."""

import json
import re

from headrace.importers.machinaos.workflow import Original, Raw
from headrace.importers.scripts import js
from headrace.importers.translation import Unsupported

_ORDER = {"gt": ">", "lt": "<", "gte": ">=", "lte": "<="}
_EMPTY = '{field} == null || (["string", "object"].includes(typeof {field}) && !Object.keys({field}).length)'
_TESTS = {
    "contains": "{field}?.includes?.({value}) ?? Object.hasOwn({field} ?? 0, {value})",
    "exists": "{field} != null",
    "is_empty": _EMPTY,
    "matches": "{field} != null && new RegExp({value}).test({field})",
    "in": "[{value}].flat().includes({field})",
    "starts_with": "{field} != null && String({field}).startsWith({value})",
    "ends_with": "{field} != null && String({field}).endsWith({value})",
    "is_true": '[true, "true", 1].includes({field})',
    "is_false": '[false, "false", 0].includes({field})',
    "is_string": 'typeof {field} === "string"',
    "is_number": 'typeof {field} === "number"',
    "is_boolean": 'typeof {field} === "boolean"',
    "is_array": "Array.isArray({field})",
    "is_object": "{field}?.constructor === Object",
}
_OPPOSITES = {
    "neq": "eq",
    "not_contains": "contains",
    "not_exists": "exists",
    "is_not_empty": "is_empty",
    "not_in": "in",
}


def condition(source: Original, written: Raw) -> str:
    keys = source.path(str(written.get("field", ""))).split(".")
    field = "input" + "".join(
        f"?.{key}" if re.fullmatch(r"[A-Za-z_]\w*", key) else f"?.[{json.dumps(key)}]" for key in keys
    )
    operator, given = str(written.get("operator", "eq")), written.get("value")
    value = js(given) if isinstance(given, int) else json.dumps(given, ensure_ascii=False)
    if operator in _OPPOSITES:
        return f"!({condition(source, written | {'operator': _OPPOSITES[operator]})})"
    if operator == "eq":
        if isinstance(given, list | dict):
            return f"JSON.stringify({field}) === JSON.stringify({value})"
        return f"{field} == null" if given is None else f"{field} === {value}"
    if operator in _ORDER:
        number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(given).strip())
        return f"{field} != null && {field} {_ORDER[operator]} {number[0] if number else value}"
    if operator not in _TESTS:
        raise Unsupported(f'An edge tests its output with "{operator}", which is not a known operator.')
    return _TESTS[operator].format(field=field, value=value)
