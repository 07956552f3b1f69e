"""How Stripe, Slack, Twilio and Standard Webhooks sign a delivery, and what in it identifies the event."""

import base64
import hashlib
import hmac
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qs, parse_qsl, urlsplit

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.web.request import Request

REPLAY_WINDOW_SECONDS = 300


class SignatureScheme(ABC):
    header_names: tuple[str, ...]
    """The signature is in the first of these that the request has."""

    def signature(self, headers: Mapping[str, str]) -> str:
        return first_header(headers, self.header_names)

    @abstractmethod
    def verify(self, request: Request, secret: str) -> None:
        """Raise unless the sender has signed this request, and recently."""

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
        expected = hmac.digest(secret.encode(), f"{timestamp}.".encode() + request.body, "sha256").hex()
        # While a secret is being replaced, there is a signature for each.
        _require_match([value for name, _, value in parts if name == "v1"], [expected])
        _require_recent(timestamp)

    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        return _field(body, "id") or body


class Slack(SignatureScheme):
    header_names = ("x-slack-signature",)

    def verify(self, request: Request, secret: str) -> None:
        timestamp = request.headers.get("x-slack-request-timestamp", "")
        expected = hmac.digest(secret.encode(), f"v0:{timestamp}:".encode() + request.body, "sha256").hex()
        _require_match([self.signature(request.headers)], [f"v0={expected}"])
        _require_recent(timestamp)

    def delivery_id(self, headers: Mapping[str, str], body: Any) -> Any:
        """Slack retries only events. A command or a click is new unless it is the very same request."""
        return _field(body, "event_id") or self.signature(headers)

    def handshake_reply(self, body: Any) -> Any:
        return {"challenge": body.get("challenge")} if _field(body, "type") == "url_verification" else None


class StandardWebhooks(SignatureScheme):
    """Svix sends the same under its own header names."""

    header_names = ("webhook-signature", "svix-signature")

    def verify(self, request: Request, secret: str) -> None:
        id, timestamp = (self._header(request.headers, name) for name in ("id", "timestamp"))
        try:
            key = base64.b64decode(secret.removeprefix("whsec_") + "==")
        except ValueError:
            key = b""
        if not key or secret.startswith("whpk_"):  # Anybody could sign with an empty or a public key.
            raise _refused("This webhook's own secret is unusable. It must be whsec_ followed by base64.")
        expected = hmac.digest(key, f"{id}.{timestamp}.".encode() + request.body, "sha256")
        _require_match(self.signature(request.headers).split(), [f"v1,{_base64(expected)}"] if id else [])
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
        expected = (hmac.digest(secret.encode(), (url + fields).encode(), algorithm) for url in urls)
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
        if stated := parse_qs(request.query.decode(errors="replace")).get(
            "bodySHA256"
        ):  # The body is no form.
            _require_match(stated[:1], [hashlib.sha256(request.body).hexdigest()])
            return ""
        # The type is not signed, and under another the same body would be read as something else.
        if request.body and "x-www-form-urlencoded" not in request.headers.get("content-type", "").lower():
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
        raise _refused(f"The request's signature is missing or wrong.{remedy}")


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
