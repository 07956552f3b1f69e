"""A task's secrets: where each may be typed, and how to keep it out of text and screenshots."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from playwright.async_api import Frame, Locator

from headrace.browser.hosts import Hosts
from headrace.errors import HeadraceError
from headrace.values import map_leaves

_FIELDS = "input, textarea"
_BETWEEN = r"(?:[\s+-]|%20){0,3}"
"""Pages group digits and wrap lines."""


class Secret(NamedTuple):
    value: str
    hosts: Hosts


class Vault:
    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self._secrets = secrets
        self._names = sorted(secrets, key=lambda name: -len(secrets[name].value))
        spellings = [_spellings(secrets[name].value) for name in self._names]
        self._any = re.compile("|".join(spellings), re.IGNORECASE)
        # A ref is matched first and kept, or a short PIN could make the snapshot unusable.
        self._each = re.compile(
            "|".join([r"\[ref=\w+\]", *(f"({each})" for each in spellings)]), re.IGNORECASE
        )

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


def _spellings(value: str) -> str:
    """A pattern, for Python and JavaScript alike, of the value as it is, percent-encoded, or quoted."""

    def spelled(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        encoded = "".join(f"%{byte:02x}" for byte in character.encode())
        plain = f"\\x{ord(character):02x}" if character.isascii() else character
        doubled = "{1,2}" if character == "'" else ""  # As YAML quotes it.
        return rf"(?:{encoded}|\\{{0,3}}{plain}{doubled})"

    return _BETWEEN.join(spelled(character) for character in "".join(value.split()) or value)
