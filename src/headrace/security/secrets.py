"""Looks up `${env.NAME}` and `${secret.NAME}`, and keeps secret values out of all that is stored or shown."""

import html
import json
import logging
import os
import re
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from headrace.common.errors import HeadraceError
from headrace.common.provider_kinds import KINDS
from headrace.common.values import pack
from headrace.security.keys import KeyStore
from headrace.security.sealed_tokens import REDACTED as REDACTED
from headrace.security.sealed_tokens import Sealer, change_text, conceal

REFERENCE = re.compile(r"\$\{(env|secret)\.([\w.-]+)\}")
_SENSITIVE_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|cookie|(?<!max.)token|secret(?!ar)|passw|credential|signature|api.?key"
    r"|(?<!routing.)(?<!partition.)key$",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/@:\s]*:([^/\s]+)@")
_OWN_VARIABLES = (
    "HEADRACE_TOKEN",
    "HEADRACE_MASTER_KEY",
    *(kind.key_variable for kind in KINDS.values() if kind.key_variable),
)
SHORTEST = 8  # Hiding anything shorter would mangle ordinary text.
_MAX_HIDDEN = 5000


def is_sensitive(name: str) -> bool:
    """Whether a header or environment variable is named like a credential."""
    return _SENSITIVE_NAME.search(name) is not None and name.lower() != "idempotency-key"


def is_secret(source: str, name: str) -> bool:
    """Whether `${source.name}` is a credential, by its name or because it is a URL with a password."""
    return source == "secret" or is_sensitive(name) or bool(_PASSWORD_IN_URL.search(os.environ.get(name, "")))


def variable(name: str) -> str:
    if name not in os.environ:
        raise HeadraceError("missing_secret", f"The environment variable {name} is not set.")
    return os.environ[name]


def spellings(value: str) -> set[str]:
    """The ways in which a value is written in a URL, a form, HTML, JSON and a traceback."""
    in_json = json.dumps(value)[1:-1]
    escaped = (quote(value, safe=""), quote_plus(value), html.escape(value), repr(value)[1:-1])
    return {value, in_json, in_json.replace("/", "\\/"), *escaped}


class HiddenValues:
    """Values to redact, all found in one pass. When the set is full, the least recently used is dropped."""

    def __init__(self) -> None:
        self.values: OrderedDict[str, None] = OrderedDict()
        self._search: BytesAhoCorasick | None = None
        self._lock = threading.Lock()  # Tools ask for secrets in their own threads.

    def add(self, value: str) -> None:
        if len(value) < SHORTEST:
            return
        with self._lock:
            if value in self.values:
                self.values.move_to_end(value)
                return
            self.values[value], self._search = None, None
            if len(self.values) > _MAX_HIDDEN:
                self.values.popitem(last=False)

    def scrub(self, value: Any) -> Any:
        """Redact the hidden values in `value`. Returns the same object if it held none."""
        if self.values and (self._search or self._compile()).find_matches_as_indexes(pack(value)):
            return change_text(value, self._redact)
        return value

    def _compile(self) -> BytesAhoCorasick:
        with self._lock:
            patterns = [_bytes(spelling) for value in self.values for spelling in spellings(value)]
            self._search = BytesAhoCorasick(patterns, matchkind=MatchKind.LeftmostLongest)
            return self._search

    def _redact(self, text: str) -> str:
        data, kept, position = _bytes(text), [], 0
        for _, start, end in (self._search or self._compile()).find_matches_as_indexes(data):
            kept.append(data[position:start])
            position = end
        return REDACTED.encode().join([*kept, data[position:]]).decode(errors="surrogatepass")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class Secrets:
    def __init__(self, keys: KeyStore) -> None:
        self.keys = keys
        self.sealer = Sealer(keys)
        self._hidden = HiddenValues()
        self._sent_tokens = HiddenValues()
        self.scrub = self._hidden.scrub
        """Redacts secrets, and leaves sealed tokens. It returns the same object if there was no secret."""

    def get(self, name: str) -> str:
        """A named secret, from the key store or else the environment."""
        _refuse_master_key(name)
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
        _refuse_master_key(name)
        value = variable(name)
        if password := _PASSWORD_IN_URL.search(value):
            self.hide(unquote(self.hide(password[1])))
        return self.hide(value) if is_sensitive(name) else value

    def sealed_reference(self, source: str, name: str) -> str:
        """A sealed reference that can be stored. It becomes the value of `${source.name}` in a tool call."""
        self.look_up(source, name)
        return self.sealer.seal("secret", f"${{{source}.{name}}}")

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

    def hide(self, value: str) -> str:
        """Have `scrub` remove this value from now on."""
        self._hidden.add(value)
        return value

    def scrub_input(self, input: Any) -> Any:
        """Redact secrets and sealed tokens in a run's input, because an outside caller may supply neither."""
        return conceal(self.scrub(input))

    def hide_from_logs(self, token: str) -> None:
        """Keep an opened token out of the logs. Runs hold it sealed, but a tool may log it or raise it."""
        self._sent_tokens.add(token)

    def scrub_for_log(self, value: Any) -> Any:
        """Like `scrub`, but no token stays either, sealed or opened."""
        return conceal(self._sent_tokens.scrub(self.scrub(value)))

    def filter(self, record: logging.LogRecord) -> bool:
        """As a logging filter, this scrubs each message and its traceback."""
        if self._hidden.values or self._sent_tokens.values:
            record.msg, record.args = self.scrub_for_log(record.getMessage()), None
            if record.exc_info:
                traceback = logging.Formatter().formatException(record.exc_info)
                record.exc_text, record.exc_info = self.scrub_for_log(traceback), None
        return True


def _refuse_master_key(name: str) -> None:
    if name.upper() == "HEADRACE_MASTER_KEY":
        raise HeadraceError(
            "missing_secret", "HEADRACE_MASTER_KEY opens all keys and tokens, so nothing may read it."
        )
