"""An idempotency key or a sender's delivery id starts one run, however often it comes."""

import hashlib
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.engine.log import StoredRun
from headrace.engine.trigger import AnyTrigger
from headrace.errors import HeadraceError
from headrace.values import pack

if TYPE_CHECKING:
    from headrace.engine.core import Engine


class Claim(NamedTuple):
    name: str
    is_exact: bool
    """A caller must repeat its request exactly. A sender may change some fields when it delivers again."""

    async def require_same_request(
        self, engine: "Engine", run_id: int, trigger: AnyTrigger, input: Any
    ) -> None:
        """Otherwise whoever guesses a key would get the reply to someone else's request."""
        try:
            first = (await StoredRun.load(engine.store, run_id)).values[0]
        except HeadraceError as error:
            if error.code == "not_found":
                raise HeadraceError(
                    "conflict", "This request has been handled already. Its run is no longer kept."
                ) from None
            raise
        if self.is_exact and trigger.request(first) != trigger.request(engine.secrets.scrub(input)):
            message = "This idempotency key was used for another request. Use a new key for each."
            raise HeadraceError("key_reused", message)


def claim_of(key: str | None, trigger: AnyTrigger, input: Any, customer: str | None = None) -> Claim | None:
    """`customer` is one that was given by hand."""
    if delivery := trigger.delivery_id(input):
        scope = trigger.address(input, None, customer)
        return Claim(_digest(trigger.identity, "delivery", delivery, scope.session, scope.customer), False)
    if not key:
        return None
    stated = customer or (trigger.settings.customer and trigger.verified_customer(input))
    return Claim(_digest(trigger.identity, key, stated) if stated else _digest(trigger.identity, key), True)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(pack(parts)).hexdigest()
