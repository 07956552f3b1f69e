"""Decides which mails of a folder are new, and remembers how far it has read."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import NamedTuple

from headrace.common.errors import HeadraceError
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.mail.mailbox import Mailbox, Stored
from headrace.integrations.channels.mail.reading import Mail, read
from headrace.integrations.channels.mail.servers import Server

log = logging.getLogger("headrace")
_RECENT = 86400
_FETCH_TRIES = 5
_FIRST_WAIT = 0.5
"""A mail that arrives just as a wait begins may not be announced. So waits begin short, and double."""
Take = Callable[[Mail], Awaitable[bool]]
"""Stores a mail, and returns False to leave it unread for a person."""


class _Cursor(NamedTuple):
    folder: str
    """Names the folder and its UIDVALIDITY."""
    uid: int
    """The last mail that has been dealt with."""
    looked: float
    """Every mail that arrived before this time has been dealt with, or is from before the first connection."""
    is_catching_up: bool
    """The folder is new to us, or has been renumbered, so a UID does not show whether a mail is new."""


class Watcher:
    def __init__(self, address: str) -> None:
        self._address = address
        self._failed_fetches: Counter[tuple[str, int]] = Counter()

    async def watch(self, server: Server, inbox: Inbox, take: Take) -> None:
        with closing(Mailbox(server)) as mailbox:
            folder = f"{server.username}@{server.host}/{server.folder};{await mailbox.open()}"
            known = _Cursor(*inbox.cursor) if inbox.cursor else None
            if known is None or known.folder != folder:
                inbox.cursor = [*_Cursor(folder, 0, known.looked if known else time.time(), True)]
            wait = _FIRST_WAIT
            while True:
                has_found = await self._look(mailbox, inbox, take)
                inbox.connected()
                if has_found:
                    wait = _FIRST_WAIT
                else:
                    await mailbox.wait(wait)
                    wait = min(2 * wait, _RECENT)

    async def _look(self, mailbox: Mailbox, inbox: Inbox, take: Take) -> bool:
        cursor, began = _Cursor(*inbox.cursor), int(time.time())
        uids = await mailbox.uids(cursor.uid, cursor.looked - _RECENT)
        for uid in uids:
            stored = await self._fetch(mailbox, cursor.folder, uid)
            if stored and await self._offer(stored, cursor, take):
                await mailbox.mark_read(uid)
            cursor = cursor._replace(uid=uid)
            inbox.cursor = [*cursor]
        inbox.cursor = [*cursor._replace(looked=max(began, cursor.looked), is_catching_up=False)]
        return bool(uids)

    async def _offer(self, stored: Stored, cursor: _Cursor, take: Take) -> bool:
        try:
            mail = await asyncio.to_thread(read, stored, self._address)
            return _is_new(stored, mail, cursor) and await take(mail)
        except HeadraceError:
            raise
        except Exception:  # It would fail again, and hold up the mails after it for ever.
            log.exception("A mail to %s caused an unexpected error, and is left unread.", self._address)
            return False

    async def _fetch(self, mailbox: Mailbox, folder: str, uid: int) -> Stored | None:
        """A server fails on a damaged mail every time, and that must not hold up the mails after it."""
        if self._failed_fetches[folder, uid] >= _FETCH_TRIES:
            log.warning("Mail %s to %s cannot be fetched, and is left unread.", uid, self._address)
            return None
        try:
            return await mailbox.fetch(uid)
        except HeadraceError:
            self._failed_fetches[folder, uid] += 1
            raise


def _is_new(stored: Stored, mail: Mail, cursor: _Cursor) -> bool:
    oldest = cursor.looked - _RECENT
    if not cursor.is_catching_up:
        return stored.arrived >= oldest  # An older one has been moved here from another folder.
    # A move to another server can give every mail a new time of arrival, so its own date counts too.
    is_recent = min(stored.arrived, mail.date or stored.arrived) >= oldest
    return is_recent and (not stored.is_read or stored.arrived >= cursor.looked)
