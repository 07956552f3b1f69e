"""A task's secrets: where each may be typed, and how to keep it out of text and screenshots."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from playwright.async_api import Frame, Locator

from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves
from headrace.integrations.browser import spellings
from headrace.integrations.browser.hosts import Hosts

_FIELDS = "input, textarea"


class Secret(NamedTuple):
    value: str
    hosts: Hosts


class Vault:
    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self._secrets = secrets
        self._names = sorted(secrets, key=lambda name: -len(secrets[name].value))
        values = [secrets[name].value for name in self._names]
        each = "|".join(f"({spellings.pattern(value)})" for value in values)
        # Looking ahead spares trying every spelling at every character.
        any_one = f"(?=[{''.join(map(spellings.beginnings, values))}])(?:{each})" if values else ""
        self._any = re.compile(any_one, re.IGNORECASE)
        # A ref is matched first and kept, or a short PIN could make the snapshot unusable.
        self._each = re.compile(rf"\[ref=\w+\]|{any_one}", re.IGNORECASE)

    def value_for(self, name: str, url: str) -> str:
        if not self._secrets[name].hosts.has_url(url):
            raise HeadraceError("secret_refused", f'The secret "{name}" may be typed only on its own site.')
        return self._secrets[name].value

    def redact(self, value: Any) -> Any:
        """The engine's own scrubbing leaves short secrets alone, and knows none of a page's ways to spell one."""
        if not self._secrets:
            return value
        return map_leaves(
            value, lambda leaf: self._each.sub(self._label, leaf) if isinstance(leaf, str) else leaf
        )

    async def masks(self, frames: list[Frame]) -> list[Locator]:
        """What a screenshot must cover. Locators match apart from the page's scripts, which never see a secret."""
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
