"""A task's secrets: where each may be typed, and how it is hidden in text and screenshots."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from playwright.async_api import Frame, Locator

from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves
from headrace.integrations.browser import secret_patterns
from headrace.integrations.browser.hosts import Hosts

_FIELDS = "input, textarea"


class Secret(NamedTuple):
    value: str
    hosts: Hosts


class TaskSecrets:
    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self._secrets = secrets
        self._names = sorted(secrets, key=lambda name: -len(secrets[name].value))
        values = [secrets[name].value for name in self._names]
        each = "|".join(f"({secret_patterns.pattern(value)})" for value in values)
        # The lookahead avoids trying every encoding at every character.
        any_one = (
            f"(?=[{''.join(map(secret_patterns.first_characters, values))}])(?:{each})" if values else ""
        )
        self._any = re.compile(any_one, re.IGNORECASE)
        # Refs are matched first and kept. Otherwise a short PIN could match inside a ref and break the snapshot.
        self._each = re.compile(rf"\[ref=\w+\]|{any_one}", re.IGNORECASE)

    def value_for(self, name: str, url: str) -> str:
        if not self._secrets[name].hosts.has_url(url):
            raise HeadraceError("secret_refused", f'The secret "{name}" may be typed only on its own site.')
        return self._secrets[name].value

    def redact(self, value: Any) -> Any:
        """Replace secrets with labels.

        The engine's scrubbing is not enough: it ignores short secrets and a page's encodings.
        """
        if not self._secrets:
            return value
        return map_leaves(
            value, lambda leaf: self._each.sub(self._label, leaf) if isinstance(leaf, str) else leaf
        )

    async def masks(self, frames: list[Frame]) -> list[Locator]:
        """The elements that a screenshot must cover.

        Locators run isolated from the page's scripts, so the scripts never see a secret.
        """
        masks = []
        for frame in frames if self._secrets else ():
            fields = frame.locator(_FIELDS)
            values = await fields.evaluate_all("fields => fields.map(field => field.value)")
            masks += [fields.nth(index) for index, value in enumerate(values) if self._any.search(value)]
            masks += [
                frame.get_by_text(self._any),
                frame.get_by_placeholder(self._any),
                frame.locator("select", has_text=self._any),
            ]
        return masks

    def _label(self, match: re.Match[str]) -> str:
        return label(self._names[match.lastindex - 1]) if match.lastindex else match[0]


def label(name: str) -> str:
    return f"[secret:{name}]"
