"""Which customer and chat a mail belongs to.

The Message-ID of each mail that we send names its thread, and is signed for its recipient. Only someone who
reads that recipient's mail can cite it, so it is what lets an unverified sender go on in a thread.
"""

import hashlib
import hmac
import re
from typing import NamedTuple

from headrace.engine.chats import Address
from headrace.integrations.channels.mail.reading import Mail

_DIRECT = "0"
"""The thread of the mails that we begin."""
_OUR_ID = re.compile(r"<([0-7][0-9a-f]{15})\.([0-9a-f]{1,20})\.([0-9a-f]{24})@")
_UNVERIFIED = re.compile(r"unverified/(.+)/([0-9a-f]{20})")


class Place(NamedTuple):
    sender: str
    chat: str
    address: Address


class Threads(NamedTuple):
    key: bytes

    def message_id(self, id: str, address: Address, domain: str) -> str:
        thread = address.get("thread", _DIRECT)
        return f"<{id}.{thread}.{self._signature(id, thread, address['to'])}@{domain}>"

    def ours(self, message_id: str, recipient: str) -> tuple[str, str] | None:
        """The id and thread of the message that we sent to this recipient under this Message-ID."""
        found = _OUR_ID.match(message_id)
        if found and hmac.compare_digest(found[3], self._signature(found[1], found[2], recipient)):
            return found[1], found[2]
        return None

    def place_of(self, mail: Mail, is_verified: bool) -> Place:
        author = mail.authors[0].address
        cited = (ours[1] for each in reversed(mail.references) if (ours := self.ours(each, author)))
        thread = next(cited, None)
        if is_verified:
            thread = thread or _digest([*mail.references, mail.message_id or mail.digest][0])
            sender, chat = author, author if thread == _DIRECT else f"{author}/{thread}"
        else:
            thread = thread if thread and thread != _DIRECT else _digest(mail.digest)
            sender = chat = f"unverified/{author}/{thread}"
        references = [*mail.references, *filter(None, [mail.message_id])]
        return Place(
            sender, chat, {"to": author, "thread": thread, "subject": mail.subject, "references": references}
        )

    def _signature(self, id: str, thread: str, recipient: str) -> str:
        return hmac.digest(self.key, f"mail {id} {thread} {recipient}".encode(), "sha256").hex()[:24]


def claimed_id(message_id: str) -> str | None:
    """The id of our message that a Message-ID names. `Threads.ours` tells whether that is true."""
    return found[1] if (found := _OUR_ID.match(message_id)) else None


def address_of_unverified(sender: str) -> Address | None:
    return {"to": found[1], "thread": found[2]} if (found := _UNVERIFIED.fullmatch(sender)) else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
