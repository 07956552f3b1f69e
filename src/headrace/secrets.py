"""Looks up `${env.NAME}` and `${secret.NAME}`, and keeps secret values out of all that is stored or shown."""

import json
import logging
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from headrace.errors import HeadraceError
from headrace.keys import KeyStore
from headrace.values import pack

REFERENCE = re.compile(r"\$\{(env|secret)\.([\w.-]+)\}")
REDACTED = "[redacted]"
_SENSITIVE_NAME = re.compile(
    r"auth(?!or\b)|cookie|token|secret|passw|credential|signature|api.?key|(?<!routing.)(?<!partition.)key$",
    re.IGNORECASE,
)
_OWN_VARIABLES = (
    "HEADRACE_TOKEN",
    "HEADRACE_MASTER_KEY",
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "GEMINI_API_KEY",
    "AZURE_OPENAI_API_KEY",
)
_SHORTEST = 8  # Hiding anything shorter would mangle ordinary text.


def is_sensitive(name: str) -> bool:
    """Whether a header or environment variable is named like a credential."""
    return _SENSITIVE_NAME.search(name) is not None and name.lower() != "idempotency-key"


class Secrets:
    def __init__(self, keys: KeyStore) -> None:
        self.keys = keys
        self._hidden: list[bytes] = []

    def get(self, name: str) -> str:
        """A named secret, from the key store or else the environment."""
        key = self.keys.get(name)
        if key and key.address:
            raise HeadraceError(
                "missing_secret", f'"{name}" is a provider\'s key, and goes only to that provider.'
            )
        value = key.value if key else os.environ.get(name)
        if not value:
            raise HeadraceError(
                "missing_secret", f'The secret "{name}" is not set. Store it with: headrace keys set {name}'
            )
        return self.hide(value)

    def look_up(self, source: str, name: str) -> str:
        """The value of `${source.name}`."""
        if source == "secret":
            return self.get(name)
        if name not in os.environ:
            raise HeadraceError("missing_secret", f"The environment variable {name} is not set.")
        return self.hide(os.environ[name]) if is_sensitive(name) else os.environ[name]

    def expand(self, setting: str) -> str:
        """Fill the references in a setting. Never call this on text that came with a run."""
        return REFERENCE.sub(lambda match: self.look_up(match[1], match[2]), setting)

    def hide_known(self) -> None:
        """Hide what is stored, and the credentials in the environment that Headrace reads by itself."""
        for name in _OWN_VARIABLES:
            self.hide(os.environ.get(name, ""))
        for name in self.keys.names():
            with suppress(HeadraceError):  # The first use of a key that will not open reports it.
                self.hide(key.value if (key := self.keys.get(name)) else "")

    def filter(self, record: logging.LogRecord) -> bool:
        """As a logging filter, this scrubs each message and its traceback."""
        if self._hidden:
            record.msg, record.args = self.scrub(record.getMessage()), None
            if record.exc_info:
                record.exc_text, record.exc_info = (
                    self.scrub(logging.Formatter().formatException(record.exc_info)),
                    None,
                )
        return True

    def hide(self, value: str) -> str:
        """Have `scrub` remove this value from now on."""
        if len(value) >= _SHORTEST and value.encode() not in self._hidden:
            spellings = (value, quote(value, safe=""), repr(value)[1:-1], json.dumps(value)[1:-1])
            forms = {*self._hidden, *(spelling.encode() for spelling in spellings)}
            self._hidden = sorted(forms, key=len, reverse=True)
        return value

    def scrub(self, value: Any) -> Any:
        """`value` without any secret in it: the same object if it held none."""
        if self._hidden:
            packed = pack(value)
            if max(map(packed.find, self._hidden)) >= 0:
                return self._redact(value)
        return value

    def _redact(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._redact(key): self._redact(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._redact(item) for item in value]
        for secret in self._hidden:
            if isinstance(value, str):
                value = value.replace(secret.decode(), REDACTED)
            elif isinstance(value, bytes):
                value = value.replace(secret, REDACTED.encode())
        return value
