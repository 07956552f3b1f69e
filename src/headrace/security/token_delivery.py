"""Opens the sealed tokens in what one effect sends, and seals the tokens in what comes back."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from types import TracebackType
from typing import Any, Self

from headrace.common.errors import HeadraceError
from headrace.common.values import pack, to_text
from headrace.security import token_detection
from headrace.security.sealed_tokens import (
    MARK,
    REDACTED,
    SEALED_TOKEN,
    Kind,
    change_text,
    conceal,
    has_sealed_token,
)
from headrace.security.secrets import SHORTEST, Secrets, is_sensitive, spellings

PYTHON_TOOLS = "Python tools"
_MAX_TRACED = 20
"""Each token that is looked for costs one pass over the reply."""


class Delivery:
    """The tokens of one call. Use it in a `with` block around the call, so that errors are redacted too."""

    def __init__(self, secrets: Secrets, destination: str, *, is_trusted: bool = True) -> None:
        """`destination` is an origin, or names a set of tools. It is trusted if the flow's author chose it."""
        self.destination = destination
        self._secrets = secrets
        self._is_trusted = is_trusted
        self._sealed_by_value: dict[str, str] = {}
        """The sealed form of each token, by its plain value."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, HeadraceError):
            error.message, error.details = self.redact([error.message, error.details])
            error.args = (error.message,)

    def open(
        self, value: Any, name: str = "", escape: Callable[[str], str] = str, *, is_header: bool = False
    ) -> Any:
        """Open the sealed tokens in `value`, or return the same object if it holds none.

        `name` is the name of the header or field that `value` fills.
        """
        if not has_sealed_token(value):
            return value
        return change_text(
            value,
            lambda text: SEALED_TOKEN.sub(lambda found: escape(self._open(found, name, is_header)), text),
        )

    def open_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not has_sealed_token(fields):
            return fields
        return {name: self.open(value, name) for name, value in fields.items()}

    def open_memory(self, memory: dict[str, Any]) -> dict[str, Any]:
        """Open the tokens in session memory.

        One that cannot be opened is redacted, as the tool may not need it.
        """

        def open_one(found: re.Match[str]) -> str:
            return self._open(found, "", False) if self._secrets.sealer.open(found) else REDACTED

        if has_sealed_token(memory):
            return dict(change_text(memory, lambda text: SEALED_TOKEN.sub(open_one, text)))
        return memory

    def seal(self, value: str, kind: Kind = "token", apis: Sequence[str] = ()) -> str:
        """Seal a credential that has just come from the destination."""
        readable = token_detection.readable_part(value)
        if MARK in value or value in ("", REDACTED):
            return value
        private = value.removeprefix(readable)
        sealed_text = self._sealed_by_value.get(private) or self._secrets.sealer.seal(
            kind, private, [self.destination, *apis]
        )
        if kind in ("token", "withheld"):
            self.trace(private, sealed_text)
        return readable + sealed_text

    def trace(self, value: str, sealed_text: str) -> None:
        """Make `reseal` replace this value with its sealed form wherever it appears."""
        if len(value) >= SHORTEST:
            self._sealed_by_value[value] = sealed_text

    def reseal(self, value: Any) -> Any:
        """Seal again the tokens that were sent or found, because servers often echo them."""
        traced = sorted(islice(self._sealed_by_value.items(), _MAX_TRACED), key=lambda each: -len(each[0]))
        pairs = [(spelling, sealed_text) for token, sealed_text in traced for spelling in spellings(token)]

        def replace(text: str) -> str:
            for spelling, sealed_text in pairs:
                text = text.replace(spelling, sealed_text)
            return text

        return change_text(value, replace) if pairs else value

    def redact(self, value: Any) -> Any:
        return conceal(self.reseal(value))

    def seal_result(self, result: Any) -> Any:
        """Seal the tokens in a tool's result, before the flow sees it."""
        result = conceal(result)
        if token_detection.may_hold_token(pack(result)):
            apis = token_detection.apis_named_in(to_text(result))
            result = token_detection.seal_in_value(result, lambda token: self.seal(token, apis=apis))
        return self.reseal(result)

    def _open(self, sealed_text: re.Match[str], name: str, is_header: bool) -> str:
        sealer = self._secrets.sealer
        if (sealed := sealer.open(sealed_text)) is None:
            raise HeadraceError(
                "token_unreadable",
                "A sealed token cannot be opened. It was changed, or sealed under another HEADRACE_MASTER_KEY. "
                "Fetch a new one.",
            )
        kind, value, allowed_origins = sealed
        if kind == "cursor":
            return value
        if kind == "secret":  # Only a tool's parameters hold sealed secrets.
            return REDACTED if "://" in self.destination else self._secrets.expand(value)
        # A model can be talked into writing its copy into a mail or a comment, where anyone would read it.
        if kind == "reply" or (kind == "copy" and not is_sensitive(name)):
            return REDACTED
        if self.destination not in allowed_origins:
            self._require_trust(kind, allowed_origins[0], is_header)
        if kind != "cookie":
            self.trace(value, sealer.seal("withheld", value, allowed_origins))
            self._secrets.hide_from_logs(value)
        return value

    def _require_trust(self, kind: Kind, issuer: str, is_header: bool) -> None:
        if not self._is_trusted:
            cause = (
                f"A token from {issuer} may not go to {self.destination}, because a template made that host"
            )
            raise HeadraceError("token_refused", f"{cause}. If the host may have it, add it to tokenHosts.")
        if kind == "copy" and not is_header:
            cause = f"A model may not pass a token from {issuer} to {self.destination}"
            raise HeadraceError(
                "token_refused", f"{cause}. Have the flow pass it, with a template in the node."
            )
