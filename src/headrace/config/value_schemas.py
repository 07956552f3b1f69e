"""Checks values against the JSON Schemas that a project declares."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from headrace.common.errors import HeadraceError, did_you_mean


class SchemaValidator:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        from headrace.config.schema_formats import CHECKER

        self.schema = dict(schema)
        dialect = validator_for(self.schema, default=Draft202012Validator)
        # The registry is empty, so no $ref is fetched.
        self._validator = _with_ecma_patterns(dialect)(schema, registry=Registry(), format_checker=CHECKER)

    def first_error(self, value: Any) -> str | None:
        """Describe how the value breaks the schema, or return None if it is valid."""
        from jsonschema.exceptions import best_match

        from headrace.config.schema_formats import EXAMPLES

        try:
            error = best_match(self._validator.iter_errors(value))
        except (
            re.error
        ) as fault:  # Only in `patternProperties`, which jsonschema reads with Python's dialect.
            return f"the schema's pattern {fault.pattern!r:.100} cannot be used for keys"
        if error is None:
            return None
        where = ".".join(map(str, error.absolute_path))
        example = error.validator == "format" and EXAMPLES.get(str(error.validator_value))
        problem = f"{error.message:.300}" + (f", such as {example}" if example else "")
        return f"{where}: {problem}" if where else problem


@cache
def _with_ecma_patterns(dialect: Any) -> Any:
    """JSON Schema's patterns are JavaScript's. Unlike `re`, `regex` knows their \\p{L} and (?<name>...)."""
    from jsonschema import ValidationError
    from jsonschema.validators import extend

    def pattern(validator: Any, written: str, value: Any, _: Any) -> Iterator[ValidationError]:
        import regex

        try:
            fits = not isinstance(value, str) or regex.search(written, value)
        except (
            regex.error
        ):  # Only an MCP server's schema gets here unchecked, and that server checks the value.
            return
        if not fits:
            yield ValidationError(f"{value!r} does not match {written!r}")

    return extend(dialect, {"pattern": pattern})  # type: ignore[no-untyped-call]


class MemorySchema:
    """The fields of session memory. With none declared, memory may hold anything."""

    def __init__(self, fields: Mapping[str, Mapping[str, Any]]) -> None:
        self._validators = {name: SchemaValidator(schema) for name, schema in fields.items()}
        self.defaults = {name: schema["default"] for name, schema in fields.items() if "default" in schema}

    def check(self, update: Mapping[str, Any]) -> None:
        for name, value in update.items() if self._validators else ():
            if name not in self._validators:
                hint = did_you_mean(name, self._validators) or " Declare it under memory in headrace.yaml."
                raise HeadraceError("bad_memory", f'Memory has no field "{name}".{hint}')
            # null unsets a field, so it needs no check.
            if value is not None and (problem := self._validators[name].first_error(value)):
                raise HeadraceError("bad_memory", f'Memory field "{name}": {problem}.')
