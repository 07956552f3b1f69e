"""Recognises mail that no person wrote: automatic replies, lists, bounces, and another bot that answers ours."""

import re
import time
from collections import OrderedDict
from dataclasses import dataclass

from headrace.integrations.channels.mail.reading import Mail, message_ids

_AUTOMATIC = {
    "auto-submitted": r"(?!no\b).",
    "precedence": r"bulk|list|junk|auto.reply",
    "return-path": r"<>",
    "content-type": r"multipart/report",
    "x-auto-response-suppress": r".*\b(all|autoreply)\b",
    "from": r"(.*[< ])?(mailer-daemon|post_?master)(@|>|$| \()",
    "subject": r"(auto(matic)?[ -]?reply|out of office( autoreply)?|automatische antwort|réponse automatique) ?:",
    **dict.fromkeys(
        ("list-id", "list-unsubscribe", "x-autoreply", "x-autorespond", "x-failed-recipients"), ""
    ),
}
_NO_REPLY = re.compile(r"(no|do[-_.]?not)[-_.]?reply\b")
_FAILURE = re.compile(r"fail|undeliver|returned mail|not be delivered", re.IGNORECASE)
_REPORT_BYTES = 200_000
_BREAK_SECONDS = 6 * 3600
"""People take breaks as long as this, and two bots do not."""
_SILENCE_SECONDS = 3600


def is_automatic(mail: Mail) -> bool:
    return any(_NO_REPLY.match(each.address) for each in mail.authors) or any(
        _has_sign(mail, name) for name in _AUTOMATIC
    )


def bounce_in(mail: Mail) -> tuple[str, list[str]] | None:
    """If an automatic mail reports a failed delivery: why, and the ids among which the failed mail's is."""
    report = mail.stored.data[:_REPORT_BYTES].decode(errors="replace")
    if actions := _fields(
        report, "action"
    ):  # A delivery status notification (RFC 3464) may also tell of a delay.
        has_failed = any(action.lower().startswith("failed") for action in actions)
    else:
        is_from_server = _has_sign(mail, "from") and _FAILURE.search(mail.subject)
        has_failed = bool(is_from_server or mail.header("x-failed-recipients"))
    if not has_failed:
        return None
    reason = [*_fields(report, "diagnostic-code"), mail.subject][0]
    returned = message_ids(" ".join(_fields(report, "message-id")[:5]))
    return f"The mail came back: {reason[:300]}", returned + mail.references[-1:]


def _has_sign(mail: Mail, header: str) -> bool:
    return any(re.match(_AUTOMATIC[header], value[:500].lower()) for value in mail.all(header))


def _fields(report: str, name: str) -> list[str]:
    """Servers nest their reports in many ways, so a field counts wherever it stands."""
    values = re.findall(rf"(?im)^{name}:(.*(?:\n[ \t].*)*)", report)
    return [" ".join(value.split()) for value in values]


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
