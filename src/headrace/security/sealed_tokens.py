"""Sealed tokens: text such as `sealed_token_9f3c…_` that replaces a credential, encrypted with the master key.

A sealed token has only letters, digits and underscores, so escaping and splitting leave it whole. It needs no
lookup table, so it can be opened after a restart and on any worker. The same token always seals to the same
text, so scripts can compare tokens.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, cast, get_args

from headrace.common.bodies import escape_for
from headrace.common.values import pack, unpack
from headrace.security.keys import KeyStore

REDACTED = "[redacted]"
MARK = "sealed_"
_MARK_AS_BYTES = MARK.encode()

Kind = Literal["token", "withheld", "cookie", "cursor", "secret", "copy", "reply"]
"""
token    A credential that came in the body of a reply.
withheld A credential that came in a header, or that a server only echoed. A webhook's caller gets it only if a
         template names it.
cookie   A cookie that does not look like a credential. It may be an ordinary word, so other text is not
         searched for it.
cursor   A paging header. It gives access to nothing, so anyone may hold it and send it anywhere.
secret   A configured secret in a tool's parameters.
copy     What a model gets in place of a token. It opens in far fewer places.
reply    A token in a stored webhook reply, which opens for that reply's caller.
"""


def _pattern(*without: Kind) -> re.Pattern[str]:
    """Match sealed tokens, also truncated ones, but no ordinary name such as `sealed_secret_controller`."""
    kinds = "|".join(kind for kind in get_args(Kind) if kind not in without)
    return re.compile(rf"{MARK}({kinds})_([0-9a-f]{{16,}})_?")


SEALED_TOKEN = _pattern()
_CREDENTIAL = _pattern("cursor")
_NOT_FOR_MODELS = _pattern("cursor", "copy")


class Sealed(NamedTuple):
    kind: Kind
    value: str
    allowed_origins: Sequence[str] = ()
    """The origins that may always receive it: its issuer, and the API that the issuer named with it."""


class Sealer:
    def __init__(self, keys: KeyStore) -> None:
        self._keys = keys

    def seal(self, kind: Kind, value: str, allowed_origins: Sequence[str] = ()) -> str:
        encrypted = self._keys.token_cipher.encrypt(pack((value, allowed_origins)), [kind.encode()])
        return f"{MARK}{kind}_{encrypted.hex()}_"

    def open(self, sealed_text: re.Match[str]) -> Sealed | None:
        """Decrypt a sealed token. Returns None if it was changed, or sealed under another master key."""
        from cryptography.exceptions import InvalidTag

        try:
            packed = self._keys.token_cipher.decrypt(bytes.fromhex(sealed_text[2]), [sealed_text[1].encode()])
        except (InvalidTag, ValueError):
            return None
        return Sealed(cast(Kind, sealed_text[1]), *unpack(packed))

    def for_model(self, value: Any) -> Any:
        """`value` with a copy in place of each token, and without cookies and secrets."""

        def copy(sealed_text: re.Match[str]) -> str:
            token = self.open(sealed_text) if sealed_text[1] in ("token", "withheld") else None
            return self.seal("copy", token.value, token.allowed_origins) if token else REDACTED

        return _replace(value, _NOT_FOR_MODELS, copy)

    def for_caller(self, value: Any, named: Any, *, is_body: bool) -> Any:
        """Prepare part of a webhook's reply for storage: seal for the caller the tokens that it may get.

        `named` holds the values that the reply's templates name directly. Other tokens are redacted.
        """
        wanted = {found[0] for found in SEALED_TOKEN.finditer(pack(named).decode("latin-1"))}

        def address(sealed_text: re.Match[str]) -> str:
            is_named = sealed_text[0] in wanted and sealed_text[1] in ("token", "withheld", "cookie")
            token = self.open(sealed_text) if is_named or (is_body and sealed_text[1] == "token") else None
            return self.seal("reply", token.value) if token else REDACTED

        return _replace(value, _CREDENTIAL, address)

    def open_reply(self, headers: Any, body: bytes) -> tuple[Any, bytes]:
        """Open the tokens in a stored reply, just before it is sent to its caller."""
        # Most replies have only their Content-Type.
        if body.find(_MARK_AS_BYTES) < 0 and (len(headers) == 1 or not has_sealed_token(headers)):
            return headers, body

        def opened(value: Any, escape: Callable[[str], str]) -> Any:
            def open_one(sealed_text: re.Match[str]) -> str:
                if sealed_text[1] != "reply":
                    return sealed_text[0]
                return escape(token.value) if (token := self.open(sealed_text)) else REDACTED

            return change_text(value, lambda text: SEALED_TOKEN.sub(open_one, text))

        return opened(headers, str), opened(body, escape_for(headers.get("content-type", "")))


def has_sealed_token(value: Any) -> bool:
    if isinstance(value, str):
        return MARK in value
    data = value if isinstance(value, bytes) else pack(value)
    return data.find(_MARK_AS_BYTES) >= 0  # Twice as fast as `in`.


def conceal(value: Any, *, keeps_copies: bool = False) -> Any:
    """Replace sealed credentials with `[redacted]`. Returns the same object if it held none.

    Whoever has a sealed token may find a way to make a flow open it. So use this on everything that is shown,
    and on everything that comes from outside. `keeps_copies` is for what goes to or comes from a model.
    """
    return _replace(value, _NOT_FOR_MODELS if keeps_copies else _CREDENTIAL, REDACTED)


def conceal_in_replies(value: Any, *fields: str) -> Any:
    """Redact the sealed tokens in `fields` of any HTTP reply inside `value`.

    A flow that passes a whole reply on, as `{{input}}` does, does not mean to hand over its session.
    """
    if isinstance(value, list):
        return [conceal_in_replies(each, *fields) for each in value]
    if not isinstance(value, dict):
        return value
    is_reply = "headers" in value and isinstance(value.get("status", value.get("statusCode")), int)
    return {
        name: conceal(each) if is_reply and name in fields else conceal_in_replies(each, *fields)
        for name, each in value.items()
    }


def _replace(value: Any, pattern: re.Pattern[str], by: str | Callable[[re.Match[str]], str]) -> Any:
    return change_text(value, lambda text: pattern.sub(by, text)) if has_sealed_token(value) else value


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
