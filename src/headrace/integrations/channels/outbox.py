"""Sends stored messages: in order for each chat, within the platform's limits, and never twice by itself.

Before each part of a message is sent, `sending` is committed. A message that is found in that state was cut off.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from headrace.common import markdown
from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.common.values import unpack
from headrace.engine import ids
from headrace.engine.chats import OUTBOX_TOPIC, Citation, Content
from headrace.engine.core import Engine
from headrace.engine.journal import Journal
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.channel import AnyChannel, Button, Outgoing
from headrace.integrations.channels.health import Health
from headrace.integrations.channels.inbox import button_data
from headrace.integrations.channels.pacing import Pacer, pauses
from headrace.store import chat_queries
from headrace.store.chats import ChatMessageRow, OutboxRow

log = logging.getLogger("headrace")
_SEND_SECONDS = 120
_CHECK_SECONDS = 15
_SECONDS_BETWEEN_CHECKS = 300
_POLL_SECONDS = 2
_SHORT_PAUSE = 1.5
"""Stopping waits for a pause up to this long."""
_GIVE_UP_SECONDS = 3 * 86400
_INTERRUPTED = "Headrace stopped while it was being sent."
_OUTAGE = "The channel did not work for three days."
_FROM_BACKUP = "It comes from a backup, and may have been sent after that was made."


class _Line:
    """The way out through one channel. It is closed while the platform is away."""

    def __init__(self, channel: AnyChannel) -> None:
        self.channel = channel
        self.slots = asyncio.Semaphore(channel.concurrent_sends)
        self.is_open, self.is_doubted = asyncio.Event(), asyncio.Event()
        self.is_open.set()

    def doubt(self) -> None:
        """Send nothing more until a check works. In an outage, each further send could become unknown."""
        self.is_open.clear()
        self.is_doubted.set()


class ChannelOutbox:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._database = engine, engine.store.database
        channels = engine.service(Channels)
        self._lines = {name: _Line(channels[name]) for name in engine.settings.channels}
        self._health, self._pacer = engine.service(Health), Pacer()
        self._tasks = Tasks()
        self._subscription = ExitStack()
        self._subscription.enter_context(engine.topics.listen(OUTBOX_TOPIC, self._wake))
        self._is_woken: dict[str, bool] = {}
        """The chats that have a task, each with whether more was queued since that task last looked."""
        self._split: dict[str, tuple[int, Sequence[Any]]] = {}
        """The id and parts of the message that each of those chats is sending."""
        self._working: set[asyncio.Task[Any]] = set()

    def start(self) -> None:
        self._tasks.cancel()
        self._is_woken = {}
        self._working = {self._tasks.spawn(self._find_unsent())}
        for line in self._lines.values():
            self._tasks.spawn(self._keep_checking(line))

    @property
    def is_busy(self) -> bool:
        return any(not task.done() for task in self._working)

    async def close(self) -> None:
        self._subscription.close()
        self._tasks.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _wake(self, channel: str, chat: str) -> None:
        if chat not in self._is_woken:
            task = self._tasks.spawn(self._send_all(channel, chat, self._is_woken))
            self._working.add(task)
            task.add_done_callback(self._working.discard)
        self._is_woken[chat] = True

    async def _find_unsent(self) -> None:
        while True:
            with suppress(HeadraceError):
                for channel, chat in await chat_queries.chats_with_unsent(self._database):
                    self._wake(channel, chat)
                if not self._engine.topics.may_lose_messages:
                    return
            await self._pause(_POLL_SECONDS)

    async def _send_all(self, channel: str, chat: str, is_woken: dict[str, bool]) -> None:
        journal, backoff = self._engine.journal, pauses()
        try:
            while not (self._engine.is_about_to_close or journal.failure):
                is_woken[chat] = False
                try:
                    if row := await chat_queries.next_unsent(self._database, chat):
                        backoff = await self._advance(journal, row, backoff)
                    elif not is_woken[chat]:
                        return
                except HeadraceError:  # The database is away.
                    await self._pause(_POLL_SECONDS)
        finally:
            del is_woken[chat]
            self._split.pop(chat, None)

    async def _advance(self, journal: Journal, row: OutboxRow, backoff: Iterator[float]) -> Iterator[float]:
        """Send the message's next part, or wait for the next try. Returns the pauses for further failures."""
        line = self._lines.get(row.channel)
        if line is None:
            await self._save(journal, row._replace(state="failed", error="Its channel has been removed."))
        elif row.state == "sending":
            await self._save(journal, row._replace(state="queued", part=row.part + 1, error=_INTERRUPTED))
        elif row.since < self._engine.restored_at:
            await self._save(journal, row._replace(state="unknown", part=0, error=_FROM_BACKUP))
        elif not line.is_open.is_set():
            await self._wait_for_line(journal, line, row)
            return backoff
        elif error := await self._send_when_allowed(journal, line, row):
            await self._pause(error.retry_after or next(backoff))
            return backoff
        return pauses()

    async def _wait_for_line(self, journal: Journal, line: _Line, row: OutboxRow) -> None:
        if (seconds := self._seconds_left(row)) > 0:
            with suppress(TimeoutError):
                await self._idle(lambda: asyncio.wait_for(line.is_open.wait(), seconds))
        else:
            await self._save(journal, row._replace(state="failed", error=_OUTAGE))

    def _seconds_left(self, row: OutboxRow) -> float:
        """How much longer the message is tried."""
        return max(row.since, ids.time_of(row.id)) + _GIVE_UP_SECONDS - self._engine.clock.now()

    async def _send_when_allowed(self, journal: Journal, line: _Line, row: OutboxRow) -> HeadraceError | None:
        """Returns the error of a send that should be tried again."""
        channel = line.channel
        address = await chat_queries.address_of(self._database, row.id)
        if address:
            await self._pause(self._pacer.reserve((channel.name, address["to"]), channel.chat_rate(address)))
        async with line.slots:
            await self._pause(self._pacer.reserve(channel.name, channel.rate))
            if not line.is_open.is_set() or self._engine.is_about_to_close:
                return None
            async with self._engine.locks("outbox", row.id):
                return await self._send_part(journal, line, row)

    async def _send_part(self, journal: Journal, line: _Line, row: OutboxRow) -> HeadraceError | None:
        """While a message is queued, its `error` says why an earlier part of it is unknown."""
        # It is read only now, because its customer may have been erased during a wait.
        messages = await self._engine.store.find(ChatMessageRow, row.id)
        try:
            parts = self._parts(line, messages[0]) if messages else ()
        except Exception as error:
            log.exception("A message for the channel %s could not be formatted.", row.channel)
            await self._save(
                journal, row._replace(state="failed", error=f"It could not be formatted: {error}")
            )
            return None
        if row.part < len(parts):
            await self._save(journal, row._replace(state="sending"))
            failure = await _failure_of(partial(line.channel.send, parts[row.part]), _SEND_SECONDS)
            if failure is None:
                self._health.set(row.channel, "sending", None)
            elif not await self._engine.store.find(ChatMessageRow, row.id):
                return None
            elif not failure.cut_off:
                return await self._refused(journal, line, row, failure)
            else:
                line.doubt()
                row = row._replace(error=failure.message)
        if row.part + 1 < len(parts):
            await self._save(journal, row._replace(part=row.part + 1))
        elif row.error and messages:
            await self._save(journal, row._replace(state="unknown", part=0))
        else:
            journal.delete(OutboxRow, row.id)
            await journal.commit()
        return None

    def _parts(self, line: _Line, message: ChatMessageRow) -> Sequence[Any]:
        if self._split.get(message.chat, (None,))[0] != message.id:
            self._split[message.chat] = message.id, line.channel.split(_outgoing(message))
        return self._split[message.chat][1]

    async def _refused(
        self, journal: Journal, line: _Line, row: OutboxRow, failure: HeadraceError
    ) -> HeadraceError | None:
        if not failure.transient or self._seconds_left(row) <= 0:
            await self._save(journal, row._replace(state="failed", error=failure.message))
            return None
        if failure.retry_after is None:
            line.doubt()
        await self._save(journal, row)
        return failure

    async def _save(self, journal: Journal, row: OutboxRow) -> None:
        if row.error:
            row = row._replace(error=self._engine.secrets.scrub_for_log(row.error))
        if row.state in ("failed", "unknown"):
            log.warning('Message %s on "%s" is %s. %s', ids.show(row.id), row.channel, row.state, row.error)
        journal.put(row)
        await journal.commit()

    async def _keep_checking(self, line: _Line) -> None:
        backoff = pauses()
        while True:
            line.is_doubted.clear()
            failure = await _failure_of(line.channel.check, _CHECK_SECONDS)
            self._health.set(line.channel.name, "sending", failure.message if failure else None)
            if failure and (failure.transient or failure.cut_off):
                line.is_open.clear()
                await asyncio.sleep(failure.retry_after or next(backoff))
                continue
            backoff = pauses()
            line.is_open.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(line.is_doubted.wait(), _SECONDS_BETWEEN_CHECKS)

    async def _pause(self, seconds: float) -> None:
        if seconds > _SHORT_PAUSE:
            await self._idle(partial(asyncio.sleep, seconds))
        elif seconds:
            await asyncio.sleep(seconds)

    async def _idle(self, wait: Callable[[], Awaitable[object]]) -> None:
        """Wait without making the engine look busy."""
        task = asyncio.current_task()
        assert task
        self._working.discard(task)
        try:
            await wait()
        finally:
            self._working.add(task)


async def _failure_of(call: Callable[[], Awaitable[None]], seconds: float) -> HeadraceError | None:
    try:
        async with asyncio.timeout(seconds):
            await call()
    except HeadraceError as error:
        error.transient |= error.code == "missing_secret"  # It can be stored while the server runs.
        return error
    except TimeoutError:
        return HeadraceError("timeout", f"The platform gave no answer within {seconds} s.", cut_off=True)
    except Exception as error:
        log.exception("A channel raised an unexpected error.")
        return HeadraceError("internal", f"{type(error).__name__}: {error}", cut_off=True)
    return None


def _as_markdown(citation: Citation) -> str:
    source, page = citation["source"], citation.get("page")
    title = markdown.escape(citation.get("title") or source) + (f" (page {page})" if page else "")
    return f"[{title}]({markdown.escape(source)})" if source.startswith(("http://", "https://")) else title


def _outgoing(row: ChatMessageRow) -> Outgoing:
    content: Content = unpack(row.content)
    id, text = ids.show(row.id), content["text"]
    if citations := content.get("citations"):
        text = f"{text}\n\nSources: {', '.join(dict.fromkeys(map(_as_markdown, citations)))}"
    return Outgoing(
        id=id,
        chat=row.chat,
        address=unpack(row.address or b""),
        text=text,
        buttons=[
            Button(label, button_data(id, index)) for index, label in enumerate(content.get("choices", ()))
        ],
        files=unpack(row.files) if row.files else (),
    )
