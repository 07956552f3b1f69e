"""The checks behind a JSON Schema's `format`. jsonschema has most of them, and the rest are built from those."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from jsonschema import Draft202012Validator, FormatChecker

EXAMPLES = {
    "date": "2026-12-31",
    "date-time": "2026-12-31T09:30:00Z",
    "time": "09:30:00Z",
    "duration": "PT1H30M",
}
"""For formats whose name does not say how they are written."""
_STANDARD = Draft202012Validator.FORMAT_CHECKER
_WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
_ADDRESS = re.compile(rf'(?:{_WORD}(?:\.{_WORD})*|"[^"\r\n]+")@(?:\[(?:IPv6:)?(?P<ip>.+)\]|(?P<host>.*[^.]))')
_MAY_HOLD_NEWLINES = ("regex", "json-pointer", "relative-json-pointer")


def _is(name: str, text: str) -> bool:
    # Several of the checkers let a final newline pass.
    return (name in _MAY_HOLD_NEWLINES or "\n" not in text) and _STANDARD.conforms(text, name)


def _is_address(text: str) -> bool:
    """jsonschema itself asks only for an @."""
    if (address := _ADDRESS.fullmatch(text)) is None:
        return False
    if ip := address["ip"]:
        return _is("ipv4", ip) or _is("ipv6", ip)
    return _is("idn-hostname", address["host"].lower())


def _as_uri(iri: str) -> str:
    return re.sub(r"[^\x00-\x7f]+", lambda letters: quote(letters[0]), iri)


_CHECKS: dict[str, Callable[[str], bool]] = {
    **{name: partial(_is, name) for name in _STANDARD.checkers},
    "email": lambda text: text.isascii() and _is_address(text),
    "idn-email": _is_address,
    # jsonschema's own need a library that is copyleft, or one that is slow to import.
    "hostname": lambda text: text.isascii() and _is("idn-hostname", text),
    "iri": lambda text: _is("uri", _as_uri(text)),
    "iri-reference": lambda text: _is("uri-reference", _as_uri(text)),
}


def _passes(check: Callable[[str], bool], value: object) -> bool:
    return not isinstance(value, str) or check(value)


CHECKER = FormatChecker(formats=())
for _name, _check in _CHECKS.items():
    # Some checkers raise on odd text, such as a number that is too large. That text does not fit either.
    CHECKER.checks(_name, raises=Exception)(partial(_passes, _check))
