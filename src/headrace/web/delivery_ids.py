"""Finds the delivery id of well-known webhook senders, which stays the same when they deliver an event again."""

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
"""These headers are part of the key, because one event can be sent under several topics with the same id."""


def delivery_id(headers: Mapping[str, str], body: Any) -> Any:
    """The value that identifies this delivery, or None if the sender is not a known one."""
    if not _ANY_HEADER.isdisjoint(headers):
        found = next((headers[name] for name in _HEADERS if headers.get(name)), None)
        return found and [found, *map(headers.get, _KIND_HEADERS)]
    if type(body) is not dict:
        return None
    # Telegram's ids are sequential, so a stranger could claim the next one first. The whole body is the key.
    if "update_id" in body:
        return body
    if "event_id" in body and body.get("type") == "event_callback":  # Slack
        return body["event_id"]
    return body.get("id") if body.get("object") in ("event", "v2.core.event") else None  # Stripe
