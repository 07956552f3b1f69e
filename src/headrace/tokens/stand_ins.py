"""A stand-in is text such as `sealed_token_9f3c…_`, which holds a value that only the master key can open.

It has only letters, digits and underscores, so escaping and splitting leave it whole. It needs no table, so it
opens after a restart and on any worker. The same token always gets the same stand-in, so scripts can compare them.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, cast

from headrace.bodies import escape_for
from headrace.keys import KeyStore
from headrace.values import pack, unpack

REDACTED = "[redacted]"
MARK = "sealed_"
_MARK_AS_BYTES = MARK.encode()

Kind = Literal["token", "cookie", "cursor", "secret", "copy", "reply"]
"""
token    A credential that came in a reply.
cookie   A cookie that does not look like one. It may be an ordinary word, so it is not looked for in other text.
cursor   A paging header. It gives access to nothing, so anyone may hold it and send it anywhere.
secret   A configured secret in a tool's parameters.
copy     What a model gets in place of a token. It opens in far fewer places.
reply    A token in a stored webhook reply, which opens for that reply's caller.
"""

STAND_IN = re.compile(rf"{MARK}(token|cookie|cursor|secret|copy|reply)_([0-9a-f]{{32,}})_")
_PRIVATE = re.compile(rf"{MARK}(token|cookie|secret|reply)_([0-9a-f]+)_?")
"""Also one that has been cut short."""


class Sealed(NamedTuple):
    kind: Kind
    value: str
    homes: Sequence[str] = ()
    """Where it may always go: its issuer, and the API that the issuer named with it."""


class Sealer:
    def __init__(self, keys: KeyStore) -> None:
        self._keys = keys

    def seal(self, kind: Kind, value: str, homes: Sequence[str] = ()) -> str:
        encrypted = self._keys.token_cipher.encrypt(pack((value, homes)), [kind.encode()])
        return f"{MARK}{kind}_{encrypted.hex()}_"

    def open(self, stand_in: re.Match[str]) -> Sealed | None:
        """None if it was changed, or sealed under another master key."""
        from cryptography.exceptions import InvalidTag

        try:
            packed = self._keys.token_cipher.decrypt(bytes.fromhex(stand_in[2]), [stand_in[1].encode()])
        except (InvalidTag, ValueError):
            return None
        return Sealed(cast(Kind, stand_in[1]), *unpack(packed))

    def for_model(self, value: Any) -> Any:
        """`value` with a copy in place of each token, and without cookies and secrets."""

        def copy(stand_in: re.Match[str]) -> str:
            token = self.open(stand_in) if stand_in[1] == "token" else None
            return self.seal("copy", token.value, token.homes) if token else REDACTED

        return change_text(value, lambda text: _PRIVATE.sub(copy, text)) if holds_stand_in(value) else value

    def for_caller(self, value: Any, named: Any) -> Any:
        """A webhook's reply as it is stored. Only the tokens that are also in `named` will reach the caller."""
        wanted = {found[0] for found in STAND_IN.finditer(pack(named).decode("latin-1"))}

        def address(stand_in: re.Match[str]) -> str:
            is_wanted = stand_in[0] in wanted and stand_in[1] in ("token", "cookie")
            token = self.open(stand_in) if is_wanted else None
            return self.seal("reply", token.value) if token else REDACTED

        return change_text(value, lambda text: _PRIVATE.sub(address, text))

    def open_reply(self, headers: Any, body: bytes) -> tuple[Any, bytes]:
        """A stored reply as its caller gets it."""
        # Most replies have only their Content-Type.
        if body.find(_MARK_AS_BYTES) < 0 and (len(headers) == 1 or not holds_stand_in(headers)):
            return headers, body

        def opened(value: Any, escape: Callable[[str], str]) -> Any:
            def open_one(stand_in: re.Match[str]) -> str:
                if stand_in[1] != "reply":
                    return stand_in[0]
                return escape(token.value) if (token := self.open(stand_in)) else REDACTED

            return change_text(value, lambda text: STAND_IN.sub(open_one, text))

        return opened(headers, str), opened(body, escape_for(headers.get("content-type", "")))


def holds_stand_in(value: Any) -> bool:
    if isinstance(value, str):
        return MARK in value
    return (value if isinstance(value, bytes) else pack(value)).find(
        _MARK_AS_BYTES
    ) >= 0  # Twice as fast as `in`.


def conceal(value: Any) -> Any:
    """`value` with `[redacted]` for the stand-ins of credentials: the same object if it held none.

    Use it on text that people will read. Use it also on all that comes from outside, so that someone who has seen
    a stand-in in a trace cannot have a flow open it.
    """
    return change_text(value, lambda text: _PRIVATE.sub(REDACTED, text)) if holds_stand_in(value) else value


def change_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of `value` with `change` applied to all its text, also in names and in bytes."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, bytes):
        return change(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if isinstance(value, dict):
        return {change_text(name, change): change_text(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [change_text(item, change) for item in value]
    return value
