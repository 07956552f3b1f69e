"""Who is chatting: the subject of a JWT, or whoever holds a secret that this server has issued."""

import hashlib
import hmac
import re
import secrets
from typing import Any, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.engine import chats
from headrace.engine.backend import Backend
from headrace.engine.chats import Chat
from headrace.script.templates import as_identifier
from headrace.web.request import Request
from headrace.web.signatures import is_same

HEADER = "headrace-visitor"
_ID_DIGITS = 20


class Visitor(NamedTuple):
    id: str
    """Names their chat on the channel."""
    chat: Chat
    claims: dict[str, Any] | None = None


class Anonymous:
    """A secret is signed, so none is stored, and a client cannot choose a weak one."""

    def __init__(self, engine: Backend, channel: str) -> None:
        self._engine, self._channel = engine, channel

    def issue(self) -> str:
        return self._signed(secrets.token_urlsafe(24))

    def identify(self, request: Request) -> Visitor:
        secret = request.headers.get(HEADER, "")
        if not is_same(secret, self._signed(secret.partition(".")[0])):
            place = f"/channels/{self._channel}/visitors"
            raise HeadraceError("unknown_visitor", f"Send a secret from POST {place} as Headrace-Visitor.")
        # Staff and models see the id. It is a hash, so it does not lead back to the secret.
        return self._visitor(hashlib.sha256(secret.encode()).hexdigest()[:_ID_DIGITS])

    def named(self, to: str) -> Visitor:
        id = to.removeprefix(f"{self._channel}:")
        if not re.fullmatch(f"[0-9a-f]{{{_ID_DIGITS}}}", id):
            raise HeadraceError("bad_value", f'"{to:.100}" is not the id of a visitor of "{self._channel}".')
        return self._visitor(id)

    def _visitor(self, id: str) -> Visitor:
        channel = self._channel
        return Visitor(id, Chat(channel, chats.chat_id(channel, id), chats.customer_id(channel, id), None))

    def _signed(self, nonce: str) -> str:
        text = f"visitor {self._channel} {nonce}".encode(errors="replace")
        return f"{nonce}.{hmac.digest(self._engine.digest_key, text, 'sha256').hex()[:32]}"


class SignedIn:
    def __init__(self, channel: str) -> None:
        self._channel = channel

    def identify(self, request: Request) -> Visitor:
        claims = request.principal.claims if request.principal else {}
        subject = as_identifier(claims.get("sub"), "sub", "unauthorized")
        return self.named(subject)._replace(claims=claims)

    def named(self, to: str) -> Visitor:
        id = f"@{to}"  # So that no subject names the chat of an anonymous visitor.
        return Visitor(id, Chat(self._channel, chats.chat_id(self._channel, id), to, None))
