"""Recognises mail that no person wrote: automatic replies, lists, bounces, and another bot that answers ours."""

import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from email import message_from_bytes

from headrace.integrations.channels.mail.reading import Mail, message_ids

_AUTOMATIC = {
    "auto-submitted": r"(?!no\b).",
    "precedence": r"bulk|list|junk|auto.reply",
    "return-path": r"<>",
    "content-type": r"multipart/report",
    "x-auto-response-suppress": r".*\b(all|autoreply)\b",
    **dict.fromkeys(("list-id", "list-unsubscribe", "x-autoreply", "x-autorespond"), ""),
}
_DAEMON = re.compile(r"(mailer-daemon|postmaster)@")
_NO_REPLY = re.compile(r"(no|do[-_.]?not)[-_.]?reply\b")
_REPORT_BYTES = 200_000
_BREAK_SECONDS = 6 * 3600
"""People take breaks as long as this, and two bots do not."""
_SILENCE_SECONDS = 3600


def is_automatic(mail: Mail) -> bool:
    return any(_DAEMON.match(each.address) or _NO_REPLY.match(each.address) for each in mail.authors) or any(
        name in _AUTOMATIC and re.match(_AUTOMATIC[name], value.lower()) for name, value in mail.headers
    )


def bounce_in(mail: Mail) -> tuple[str, list[str]] | None:
    """If it reports that a mail could not be delivered: why, and the ids among which that mail's is."""
    data = mail.stored.data[:_REPORT_BYTES]
    if "delivery-status" in mail.header("content-type").lower():
        reason = _reason_in_report(data)
    else:  # Exim and qmail may write prose. A warning of a delay comes from the same address.
        is_daemon = any(_DAEMON.match(each.address) for each in mail.authors)
        has_failed = mail.header("x-failed-recipients") or (is_daemon and "fail" in mail.subject.lower())
        reason = mail.subject if has_failed else None
    if reason is None:
        return None
    returned = re.findall(r"(?im)^message-id:\s*(<\S+>)", data.decode(errors="replace"))
    return f"The mail came back: {reason[:300]}", message_ids(" ".join(returned[:5])) + mail.references[-1:]


def _reason_in_report(data: bytes) -> str | None:
    """A delivery status notification (RFC 3464) has a block of fields for each recipient."""
    try:
        blocks = [*message_from_bytes(data).walk()]
    except RecursionError:
        return None
    for block in blocks:
        if str(block.get("action")).strip().lower().startswith("failed"):
            return " ".join(str(block.get("diagnostic-code") or block.get("status", "no reason")).split())
    return None


@dataclass
class _Exchange:
    rounds: int = 0
    is_answered: bool = True
    latest: float = 0


class LoopGuard:
    """Ends an exchange with a bot that does not say that it is one. Such a bot stops when it gets no answer."""

    def __init__(self, most_rounds: int) -> None:
        self._most_rounds = most_rounds
        self._exchanges: OrderedDict[tuple[str, bool], _Exchange] = OrderedDict()
        """By address, and whether it is verified, so that a forger cannot silence a customer. Oldest first."""

    def allows(self, address: str, is_verified: bool) -> bool:
        now, key = time.time(), (address, is_verified)
        while self._exchanges and next(iter(self._exchanges.values())).latest < now - _BREAK_SECONDS:
            self._exchanges.popitem(last=False)
        exchange = self._exchanges.setdefault(key, _Exchange())
        if exchange.rounds > self._most_rounds:
            if now < exchange.latest + _SILENCE_SECONDS:
                return False
            exchange.rounds = 0
        exchange.rounds += exchange.is_answered
        exchange.is_answered, exchange.latest = False, now
        self._exchanges.move_to_end(key)
        return exchange.rounds <= self._most_rounds

    def note_answer(self, address: str) -> None:
        for is_verified in (True, False):
            if exchange := self._exchanges.get((address, is_verified)):
                exchange.is_answered = True
