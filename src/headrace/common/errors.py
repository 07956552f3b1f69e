"""The one error that Headrace raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class HeadraceError(Exception):
    """A failure with a stable `code` and a message that names the cause and, if there is one, the remedy.


    `transient` means that trying again later may work. `cut_off` means that the other side may have acted
    although no answer came, so only an idempotent effect may be retried. `retry_after` is how many seconds the
    other side asked us to wait. `details` reach the flow's error port beside the code and the message.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        transient: bool = False,
        cut_off: bool = False,
        retry_after: float | None = None,
        **details: object,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.transient = transient
        self.cut_off = cut_off
        self.retry_after = retry_after
        self.details = details


def status_is_ambiguous(status: int, *, has_retry_after: bool) -> bool:
    """Whether a request may have acted although it got this HTTP error status.

    A server can fail after its work is done, and a gateway after it has passed the request on.
    """
    is_refusal = status < 500 or status in (501, 505, 511) or (status == 503 and has_retry_after)
    return not is_refusal


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    closest = get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[closest[0]]}"?' if closest else ""
