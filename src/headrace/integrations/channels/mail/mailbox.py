"""A folder on an IMAP server. The library blocks, so each connection has a thread of its own."""

import asyncio
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from imapclient import SEEN, IMAPClient, SocketTimeout

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.integrations.channels.mail.servers import Server

T = TypeVar("T")
_TIMEOUT = SocketTimeout(connect=15, read=60)
_LONGEST_IDLE, _LONGEST_POLL = 30, 10
_DAY = 86400


class Stored(NamedTuple):
    """A mail as the server has it."""

    data: bytes
    is_whole: bool
    arrived: float
    is_read: bool


class Mailbox:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._thread = ThreadPoolExecutor(1, "imap")
        self._client: Any = None
        self._can_idle = False

    async def open(self, *, read_only: bool = False) -> int:
        """Returns the folder's UIDVALIDITY. A UID means the same mail only while that stays the same."""
        return await self._call(self._open, read_only)

    async def uids(self, after: int, since: float) -> list[int]:
        await self._call(self._client.noop)  # A search sees only the mails that the server has announced.
        # SINCE takes a date in the server's time zone. And "N:*" matches the last mail even if it is before N.
        day = datetime.fromtimestamp(since - _DAY, UTC).date()
        found = await self._call(self._client.search, ["UID", f"{after + 1}:*", "SINCE", day, "UNDELETED"])
        return sorted(uid for uid in found if uid > after)

    async def fetch(self, uid: int) -> Stored | None:
        """A mail, or the beginning of a large one, without marking it as read. None if it has been removed."""
        wanted = ["FLAGS", "INTERNALDATE", f"BODY.PEEK[]<0.{limits.BODY_BYTES}>"]
        found = (await self._call(self._client.fetch, [uid], wanted)).get(uid, {})
        if not (data := found.get(b"BODY[]<0>") or found.get(b"BODY[]")):
            return None
        arrived = found[b"INTERNALDATE"].timestamp() if found.get(b"INTERNALDATE") else time.time()
        return Stored(data, len(data) < limits.BODY_BYTES, arrived, SEEN in found.get(b"FLAGS", ()))

    async def mark_read(self, uid: int) -> None:
        await self._call(self._mark_read, uid)

    async def wait(self, seconds: float) -> None:
        """Return when the folder may have changed, and after this time at the latest."""
        if self._can_idle:
            await self._call(self._idle, min(seconds, _LONGEST_IDLE))
        else:
            await asyncio.sleep(min(seconds, _LONGEST_POLL))

    def close(self) -> None:
        if self._client:
            with suppress(OSError):  # This ends the call in which the thread may be waiting.
                socket.socket.shutdown(self._client.socket(), socket.SHUT_RDWR)
        self._thread.submit(self._close)
        self._thread.shutdown(wait=False)

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
        except (OSError, IMAPClient.Error) as error:
            message = f"The IMAP server {self._server} failed: {error}"
            raise HeadraceError("channel_error", message, transient=True) from error

    def _open(self, read_only: bool) -> int:
        server, tls = self._server, self._server.tls_context()
        client = self._client = IMAPClient(
            server.host, server.port, ssl=server.begins_with_tls, ssl_context=tls, timeout=_TIMEOUT
        )
        client.normalise_times = False
        if not server.begins_with_tls and (client.has_capability("STARTTLS") or not server.may_be_plain):
            client.starttls(tls)
        login = client.login if (server.username + server.password).isascii() else client.plain_login
        login(server.username, server.password)
        self._can_idle = client.has_capability("IDLE")
        return int(client.select_folder(server.folder, read_only)[b"UIDVALIDITY"])

    def _mark_read(self, uid: int) -> None:
        try:
            self._client.add_flags([uid], [SEEN], silent=True)
        except IMAPClient.AbortError:
            raise
        except IMAPClient.Error:
            pass  # The mail has been removed meanwhile. The flag is only for people, so go on.

    def _idle(self, seconds: float) -> None:
        self._client.idle()
        self._client.idle_check(seconds)
        self._client.idle_done()

    def _close(self) -> None:
        if self._client:
            with suppress(OSError):
                self._client.shutdown()
