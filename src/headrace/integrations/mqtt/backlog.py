"""The messages that wait for one input, on disk, in a queue for each device."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.common.values import pack, unpack
from headrace.engine.core import Engine
from headrace.integrations.mqtt.inputs import Message
from headrace.store.rows import FileRow

_NO_RUN = 0


class QueuedMessage(NamedTuple):
    message: Message
    size: int
    arrived: float


class _Queue(NamedTuple):
    id: str
    """A new id is made each time that a device falls behind, so that no key is ever used twice."""
    first: int = 0
    end: int = 0
    size: int = 0
    confirmed_end: int = 0
    """All messages from this number on came at QoS 0."""

    def key(self, number: int) -> tuple[int, str]:
        return _NO_RUN, f"mqtt:{self.id}:{number}"


class Backlog:
    """Memory holds only the two ends of each queue. Each message is stored as a file that belongs to no run.

    A change is part of the next commit, so a message leaves its queue in the same commit that stores its run.
    """

    def __init__(self, engine: Engine, id: str) -> None:
        self._store, self._journal, self._state = engine.store, engine.journal, engine.state
        self._scrub = engine.secrets.scrub
        self._scope = f"mqtt-backlog:{id}"
        self.devices: Mapping[str, Any] = engine.state.scope(self._scope)
        queues = [_Queue(*each) for each in self.devices.values()]
        self.count = sum(queue.end - queue.first for queue in queues)
        self.size = sum(queue.size for queue in queues)

    def append(
        self, device: str, waiting: QueuedMessage, customer: str | None, *, is_confirmed: bool
    ) -> None:
        queue = self._queue(device) or _Queue(os.urandom(8).hex())
        content = pack([self._scrub(waiting.message), waiting.size, waiting.arrived])
        self._journal.put(FileRow(*queue.key(queue.end), "", "", content, customer))
        end = queue.end + 1
        confirmed_end = end if is_confirmed else queue.confirmed_end
        self._state.set(
            self._scope, device, [queue.id, queue.first, end, queue.size + waiting.size, confirmed_end]
        )
        self.count += 1
        self.size += waiting.size

    async def oldest(self, device: str) -> QueuedMessage | None:
        while queue := self._queue(device):
            key = queue.key(queue.first)
            if not (rows := await self._store.find(FileRow, *key)):
                await self._journal.commit()  # The message may have arrived since the last commit.
                rows = await self._store.find(FileRow, *key)
            if (queue := self._queue(device)) and queue.key(
                queue.first
            ) == key:  # If the key has changed, the message was dropped during the read.
                if rows:
                    return QueuedMessage(*unpack(rows[0].content))
                self.remove_oldest(device)  # The message has been erased.
        return None

    def may_drop_oldest(self, device: str) -> bool:
        queue = self._queue(device)
        return queue is not None and queue.first >= queue.confirmed_end

    def remove_oldest(self, device: str) -> None:
        queue = _Queue(*self.devices[device])
        self._journal.delete(FileRow, *queue.key(queue.first))
        # Use the average, since the message may not have been read.
        size = queue.size // (queue.end - queue.first)
        if (first := queue.first + 1) == queue.end:
            self._state.delete(self._scope, device)
        else:
            self._state.set(
                self._scope, device, [queue.id, first, queue.end, queue.size - size, queue.confirmed_end]
            )
        self.count -= 1
        self.size -= size

    def _queue(self, device: str) -> _Queue | None:
        return _Queue(*self.devices[device]) if device in self.devices else None
