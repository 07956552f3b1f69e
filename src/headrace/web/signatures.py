"""How Stripe, Slack, Twilio and Standard Webhooks sign a delivery, and what in it identifies the event."""

import base64
import hashlib
import hmac
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qs, parse_qsl, urlsplit

from headrace.common import limits
from headrace.common.bodies import read_content_type
from headrace.common.errors import HeadraceError
from headrace.web.request import Request

REPLAY_WINDOW_SECONDS = 300
_SHORTEST_SECRET = 24
_MOST_SIGNATURES = 8
"""Each try with a public key reads the whole body again."""
_SSL_CHECK = re.compile(rb"ssl_check=1(&token=[\w-]*)?|token=[\w-]*&ssl_check=1")


class SignatureScheme(ABC):
    header_names: tuple[str, ...]
    """The signature is in the first of these that the request has."""

    def signature(self, headers: Mapping[str, str]) -> str:
        return first_header(headers, self.header_names)

    def may_pass(self, headers: Mapping[str, str]) -> bool:
        """Whether the body is worth reading. If not, the request is refused at once."""
        return bool(self.signature(headers))

    @abstractmethod
    def verify(self, request: Request, secret: str) -> None:
        """Raise unless the sender has signed this request, and recently. `secret` may hold several."""

    @abstractmethod
    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        """It comes from signed content wherever possible, so that a replay cannot pass for a new event."""

    def handshake_reply(self, body: Any) -> Any:
        """The answer to a request that only tests the address, and so starts no run. None for any other."""
        return None


class Stripe(SignatureScheme):
    header_names = ("stripe-signature",)

    def verify(self, request: Request, secret: str) -> None:
        parts = [part.strip().partition("=") for part in self.signature(request.headers).split(",")]
        timestamp = next((value for name, _, value in parts if name == "t"), "")
        expected = _digests(secret, f"{timestamp}.".encode() + request.body)
        # While a secret is being replaced, there is a signature for each.
        _require_match([value for name, _, value in parts if name == "v1"], map(bytes.hex, expected))
        _require_recent(timestamp)

    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        return _field(body, "id") or body


class Slack(SignatureScheme):
    header_names = ("x-slack-signature",)

    def may_pass(self, headers: Mapping[str, str]) -> bool:
        is_short = 0 < len(headers.get("content-length", "")) <= 2  # Under 100 bytes, as an ssl_check is.
        return super().may_pass(headers) or (_is_form(headers) and is_short)

    def verify(self, request: Request, secret: str) -> None:
        if is_ssl_check(request):
            return
        timestamp = request.headers.get("x-slack-request-timestamp", "")
        expected = _digests(secret, f"v0:{timestamp}:".encode() + request.body)
        _require_match([self.signature(request.headers)], (f"v0={each.hex()}" for each in expected))
        _require_recent(timestamp)

    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        """Slack retries only events. A command or a click is new unless it is the very same request."""
        return _field(body, "event_id") or self.signature(headers)

    def handshake_reply(self, body: Any) -> Any:
        if _field(body, "ssl_check") == "1":
            return {"ok": True}
        return {"challenge": body.get("challenge")} if _field(body, "type") == "url_verification" else None


class _StandardKey(NamedTuple):
    key: bytes
    is_public: bool
    endpoint: str

    @classmethod
    def parse(cls, secret: str) -> "_StandardKey":
        is_public = secret.startswith("whpk_")
        text, _, endpoint = secret.removeprefix("whpk_" if is_public else "whsec_").partition(".")
        try:
            key = base64.b64decode(text + "==")
        except ValueError:
            key = b""
        if not key or (is_public and len(key) != 32) or secret.startswith("whsk_"):
            raise _refused(
                "This webhook's own secret is unusable. It must be whsec_ or whpk_, followed by base64."
            )
        return cls(key, is_public, endpoint)

    def has_signed(self, content: bytes, signatures: list[str]) -> bool:
        """The key decides the scheme, so that a public key is never used as a shared secret."""
        if not self.is_public:
            expected = f"v1,{_base64(hmac.digest(self.key, content, 'sha256'))}"
            return any(is_same(each, expected) for each in signatures)
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        version = "v1a,"
        if self.endpoint:  # One key may serve all of a sender's customers, so v2a also signs whom it is for.
            version, content = "v2a,", hashlib.sha256(f"{self.endpoint}.".encode() + content).digest()
        of_version = [each.removeprefix(version) for each in signatures if each.startswith(version)]
        for signature in of_version[:_MOST_SIGNATURES]:
            with suppress(InvalidSignature, ValueError):
                Ed25519PublicKey.from_public_bytes(self.key).verify(base64.b64decode(signature), content)
                return True
        return False


class StandardWebhooks(SignatureScheme):
    """Svix sends the same under its own header names."""

    header_names = ("webhook-signature", "svix-signature")

    def verify(self, request: Request, secret: str) -> None:
        id, timestamp = (self._header(request.headers, name) for name in ("id", "timestamp"))
        content, given = f"{id}.{timestamp}.".encode() + request.body, self.signature(request.headers).split()
        keys = [_StandardKey.parse(each) for each in _secrets_in(secret)]
        if not (id and any(key.has_signed(content, given) for key in keys)):
            lacks_endpoint = any(key.is_public and not key.endpoint for key in keys)
            needs_endpoint = lacks_endpoint and any(each.startswith("v2a,") for each in given)
            raise _wrong_signature(" For v2a, the secret is whpk_KEY.ENDPOINT_ID." if needs_endpoint else "")
        _require_recent(timestamp)

    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        return self._header(headers, "id")

    def _header(self, headers: Mapping[str, str], name: str) -> str:
        return headers.get(f"{'webhook' if 'webhook-signature' in headers else 'svix'}-{name}", "")


class Twilio(SignatureScheme):
    """Twilio signs the URL and the form's fields, and no time."""

    header_names = ("x-twilio-signature",)

    def verify(self, request: Request, secret: str) -> None:
        settings = request.headers.get("x-twilio-webhooks-signature-settings", "")
        algorithm = "sha256" if "HMAC_SHA256" in settings.upper() else "sha1"
        fields, urls = self._signed_fields(request), _spellings_of_url(request)
        expected = (each for url in urls for each in _digests(secret, (url + fields).encode(), algorithm))
        remedy = " Twilio signs the URL, so behind a proxy set server.publicUrl."
        _require_match([self.signature(request.headers)], map(_base64, expected), remedy)

    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        """One message gives several events, which differ in their fields. A call may send the same fields twice."""
        return (
            self.signature(headers)
            if _field(body, "MessageSid")
            else headers.get("i-twilio-idempotency-token")
        )

    def _signed_fields(self, request: Request) -> str:
        query = parse_qs(request.query.decode(errors="replace"))
        if stated := query.get("bodySHA256"):  # The body is no form.
            _require_match(stated[:1], [hashlib.sha256(request.body).hexdigest()])
            return ""
        if request.body and not _is_form(request.headers):
            raise _refused("Twilio signs a body only if it is a form, or if the URL has its bodySHA256.")
        if len(request.body) > limits.MIB:  # It must be parsed before its sender is known.
            raise HeadraceError("too_large", "A form from Twilio may have at most 1 MiB.")
        fields = parse_qsl(request.body.decode(errors="replace"), keep_blank_values=True)
        return "".join(name + value for name, value in sorted(set(fields)))


SCHEMES: dict[str, SignatureScheme] = {
    "stripe": Stripe(),
    "slack": Slack(),
    "twilio": Twilio(),
    "standard": StandardWebhooks(),
}


def is_ssl_check(request: Request) -> bool:
    """Slack tests a command's certificate with no signature. Only that very form passes, so it carries nothing."""
    return _is_form(request.headers) and bool(_SSL_CHECK.fullmatch(request.body))


def _is_form(headers: Mapping[str, str]) -> bool:
    """The type is not signed, and under another type or charset the same body would be read as something else."""
    format, charset, _ = read_content_type(headers.get("content-type", ""))
    return format == "form" and charset in (None, "utf-8")


def _secrets_in(secret: str) -> list[str]:
    """While one is replaced, the new and the old stand side by side. Short words are one secret with spaces."""
    several = secret.split()
    return several if several and min(map(len, several)) >= _SHORTEST_SECRET else [secret]


def _digests(secret: str, content: bytes, algorithm: str = "sha256") -> Iterator[bytes]:
    return (hmac.digest(each.encode(), content, algorithm) for each in _secrets_in(secret))


def _spellings_of_url(request: Request) -> list[str]:
    """With and without the port, because Twilio signs either."""
    base = urlsplit(request.base_url)
    host, colon, port = base.netloc.rpartition(":")
    if not (colon and port.isdigit()):
        host, port = base.netloc, "443" if base.scheme == "https" else "80"
    path = base.path + request.raw_path.decode(errors="replace").removeprefix(request.root)
    query = f"?{request.query.decode(errors='replace')}" if request.query else ""
    return [f"{base.scheme}://{each}{path}{query}" for each in (host, f"{host}:{port}")]


def first_header(headers: Mapping[str, str], names: Iterable[str]) -> str:
    return next((headers[name] for name in names if name in headers), "")


def is_same(given: str, expected: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest(given.encode(), expected.encode())


def _require_match(given: list[str], expected: Iterable[str], remedy: str = "") -> None:
    if not any(is_same(each, one) for one in expected for each in given):
        raise _wrong_signature(remedy)


def _wrong_signature(remedy: str) -> HeadraceError:
    return _refused(f"The request's signature is missing or wrong.{remedy}")


def _require_recent(timestamp: str) -> None:
    """This comes after the signature's check, so only the real sender is told."""
    if not (timestamp.isdecimal() and abs(time.time() - float(timestamp)) <= REPLAY_WINDOW_SECONDS):
        raise _refused(
            f"The request was not signed within {REPLAY_WINDOW_SECONDS} s of this server's time. "
            "It is a replay, or a clock is wrong."
        )


def _refused(message: str) -> HeadraceError:
    return HeadraceError("unauthorized", message)


def _field(body: Any, name: str) -> Any:
    return body.get(name) if isinstance(body, dict) else None


def _base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
