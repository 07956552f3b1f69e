"""Where well-known senders of webhooks put the id that stays the same when they deliver an event again."""

from collections.abc import Mapping
from typing import Any

_HEADERS = (
    "x-github-delivery",
    "x-gitlab-event-uuid",
    "x-shopify-event-id",
    "x-shopify-webhook-id",
    "i-twilio-idempotency-token",
    "webhook-id",  # Standard Webhooks
    "svix-id",
)
_ANY_HEADER = frozenset(_HEADERS)
_KIND_HEADERS = ("x-github-event", "x-gitlab-event", "x-shopify-topic", "x-shopify-shop-domain")
"""One event can be sent under several topics, with the same id."""


def delivery_id(headers: Mapping[str, str], body: Any) -> Any:
    """None if the request comes from no sender that is known."""
    if not _ANY_HEADER.isdisjoint(headers):
        found = next((headers[name] for name in _HEADERS if headers.get(name)), None)
        return found and [found, *map(headers.get, _KIND_HEADERS)]
    if type(body) is not dict:
        return None
    if "update_id" in body:  # Telegram counts these up, so a stranger could use the next one first.
        return body
    if "event_id" in body and body.get("type") == "event_callback":  # Slack
        return body["event_id"]
    return body.get("id") if body.get("object") == "event" else None  # Stripe
