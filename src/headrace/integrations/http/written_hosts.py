"""The hosts that an author has written out in a flow, as opposed to those that a run computes."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.integrations.http.urls import origin_of, parse_url
from headrace.security.secrets import REFERENCE

_ORIGIN = re.compile(r"https?://(?:\[[0-9a-f:]+\]|[\w.-]+)(?::\d+)?", re.IGNORECASE)
_PROSE = ("prompt", "systemPrompt", "description", "text", "summary", "body")
"""Settings that hold prose. A URL in them is only mentioned to a model or a person, and the flow does not call it."""


def written_origins(settings: Any) -> set[str]:
    origins = set()
    for text in _texts(settings):
        filled = REFERENCE.sub(lambda found: os.environ.get(found[2], ""), text)
        for address in _ORIGIN.findall(filled):
            with suppress(HeadraceError):
                origins.add(origin_of(parse_url(address)))
    return origins


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([each for name, each in value.items() if name not in _PROSE])
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
