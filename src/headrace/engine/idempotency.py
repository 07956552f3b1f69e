"""An idempotency key or a sender's delivery id starts one run, however often it comes."""

import hashlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.common.values import pack
from headrace.engine.log import StoredRun
from headrace.engine.trigger import AnyTrigger
from headrace.store.rows import RunRow

if TYPE_CHECKING:
    from headrace.engine.backend import Backend


class DeliveryId(NamedTuple):
    """The id that a webhook's sender gives to an event."""

    value: str


Key = str | DeliveryId | None


def digest_of(key: str | DeliveryId, trigger: AnyTrigger, input: Any, customer: str | None) -> str:
    """A hash of the key and its scope. `customer` is one that the caller of the API passed explicitly."""
    if isinstance(key, DeliveryId):
        address = trigger.address(input)
        scope: list[Any] = ["delivery", key.value, address.session, address.customer]
    else:
        stated = customer or (trigger.settings.customer and trigger.verified_customer(input))
        scope = [key, stated] if stated else [key]
    return hashlib.sha256(pack((trigger.identity, *scope))).hexdigest()


async def require_same_request(
    engine: "Backend", key: Key, run_id: int, trigger: AnyTrigger, input: Any, options: dict[str, Any]
) -> None:
    """Refuse a key that is reused for another request, or whoever guesses a key would get another's reply."""
    rows = await engine.store.find(RunRow, run_id)
    if rows:
        inputs = (await StoredRun.load(engine.store, run_id)).values[0], trigger.scrub(engine.secrets, input)
        session, customer = options.get("session_id"), options.get("customer")
        with suppress(HeadraceError):  # A deploy may have changed where the ids are read from.
            first, again = (
                (trigger.request(each), trigger.address(each, session, customer)) for each in inputs
            )
            if first == again and session in (None, rows[0].session):
                return
    if isinstance(key, DeliveryId):  # A sender may change some fields when it delivers again.
        raise HeadraceError("already_delivered", "This event has been received before.")
    if rows:
        raise HeadraceError("key_reused", "This idempotency key was used for another request. Use a new one.")
    raise HeadraceError("conflict", "This request has been handled already. Its run is no longer kept.")
