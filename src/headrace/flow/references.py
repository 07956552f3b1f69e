"""Reports each `${env.NAME}` and `${secret.NAME}` in a node that would stay as text, or give a secret away."""

import os
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from headrace.flow.node import AnyNode
from headrace.script.templates import Compiled, Template
from headrace.security.secrets import REFERENCE, Secrets

_FILLED_ON_USE = ("model", "authentication", "secrets")
_PROSE = ("description", "displayName", "reason")


def check_references(node: AnyNode, secrets: Secrets) -> None:
    """Call this after all nodes' own checks, which tell `secrets` which variables are used as credentials."""
    conditions = (edge.settings.condition for routes in node.routes.values() for edge in routes.edges)
    for field, value in (*_settings(node.settings), *(("", each) for each in conditions)):
        if isinstance(value, Compiled):
            _check_compiled(node, field, value, secrets)
        elif isinstance(value, str) and (found := REFERENCE.search(value)):
            if field in ("code", "initialize"):  # In a template literal, this may be JavaScript's own.
                node.warn(f"{found[0]} is not filled in inside a script. Use env.get.", field)
            else:
                node.error(
                    f"{found[0]} is not filled in here, because this is not a template. Write it out.", field
                )


def _check_compiled(node: AnyNode, field: str, compiled: Compiled, secrets: Secrets) -> None:
    for code in (each.source for each in compiled.expressions):
        # A quoted reference alone is the way to write one as text.
        if (found := REFERENCE.search(code)) and code.strip("'\"") != found[0]:
            remedy = "Write it outside the braces, or put it in a set node first."
            node.error(f"{found[0]} is not filled in inside an expression or a condition. {remedy}", field)
    if isinstance(compiled, Template) and not compiled.takes_secrets:
        for reference in compiled.references:
            if secrets.scrub(value := os.environ.get(reference.name, "")) is not value:
                node.error(f"{reference} is used as a credential, and this would show or store it.", field)


def _settings(value: Any, field: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, BaseModel):
        for name, declared in type(value).model_fields.items():
            if (alias := declared.alias or name) not in (*_FILLED_ON_USE, *_PROSE):
                yield from _settings(getattr(value, name), f"{field}.{alias}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _settings(item, field)
    else:
        yield field, value
