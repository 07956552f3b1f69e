"""The durable queue of messages that wait at a rate limit. Each waits in its own run, and its position is stored."""

from collections import OrderedDict
from typing import NamedTuple

from headrace.engine.core import Engine
from headrace.nodes.streams.shared.waiters import Waiter


class QueueEntry(NamedTuple):
    number: int
    waiter: Waiter
    arrived: float
    label: str | None
    """The message's group while it waits. After it is released, the port that it leaves by."""


class StoredQueue:
    """Stored entries, in order. An entry's step is woken when the entry reaches the front."""

    def __init__(self, engine: Engine, scope: str) -> None:
        self._engine, self._scope = engine, scope
        rows = sorted(engine.state.scope(scope).values())
        self._in_order = OrderedDict((row[0], QueueEntry(row[0], Waiter(*row[1]), *row[2:])) for row in rows)
        self.entries = {entry.waiter: entry for entry in self._in_order.values()}

    @property
    def head(self) -> QueueEntry | None:
        return next(iter(self._in_order.values()), None)

    def head_as_of(self, now: float) -> QueueEntry | None:
        """The first entry. If the clock has been set back since it arrived, it counts as arriving now."""
        if (head := self.head) and head.arrived > now:
            self._put(head._replace(arrived=now))
        return self.head

    def add(self, waiter: Waiter, label: str | None, *, at_front: bool = False) -> None:
        while (head := self.head) and head.waiter.is_gone(self._engine):
            self.remove(head.waiter)
        last = next(reversed(self._in_order.values()), None)
        number = head.number - 1 if head and at_front else last.number + 1 if last else 0
        self._put(QueueEntry(number, waiter, self._engine.clock.now(), label))
        self._in_order.move_to_end(number, last=not at_front)

    def replace(self, earlier: Waiter, waiter: Waiter) -> None:
        self._put(self.entries.pop(earlier)._replace(waiter=waiter))

    def remove(self, waiter: Waiter) -> QueueEntry | None:
        if entry := self.entries.pop(waiter, None):
            del self._in_order[entry.number]
            self._engine.state.delete(self._scope, str(entry.number))
            self.wake_head()
        return entry

    def wake_head(self) -> None:
        if head := self.head:
            head.waiter.wake(self._engine)

    def _put(self, entry: QueueEntry) -> None:
        number, waiter, *rest = self.entries[entry.waiter] = self._in_order[entry.number] = entry
        self._engine.state.set(self._scope, str(number), [number, [*waiter], *rest])


class MessageQueue:
    """The waiting and the released messages.

    Released ones leave one by one, because runs that are woken together continue in any order.
    """

    def __init__(self, engine: Engine, name: str) -> None:
        self.state = engine.state
        self.waiting, self.leaving = (
            StoredQueue(engine, f"waiting:{name}"),
            StoredQueue(engine, f"leaving:{name}"),
        )
        self._by_group = {entry.label: waiter for waiter, entry in self.waiting.entries.items()}

    def __len__(self) -> int:
        return len(self.waiting.entries)

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self.waiting.entries or waiter in self.leaving.entries

    def join(self, waiter: Waiter, group: str | None, *, at_front: bool) -> None:
        """Add a message. It replaces an earlier message of its group, which leaves by the port `dropped`."""
        earlier, self._by_group[group] = self._by_group.get(group), waiter
        if group is not None and earlier and earlier in self.waiting.entries:
            self.waiting.replace(earlier, waiter)
            self.leaving.add(earlier, "dropped")
            self.leaving.wake_head()
        else:
            self.waiting.add(waiter, group, at_front=at_front)

    def release(self, count: int, port: str | None) -> None:
        """Release the first `count` messages to `port`. With no port, they are discarded."""
        while count > 0 and (head := self.waiting.head):
            self.leave(head.waiter)
            self.leaving.add(head.waiter, port)
            count -= 1
        self.leaving.wake_head()

    def leave(self, waiter: Waiter) -> None:
        if entry := self.waiting.remove(waiter):
            self._by_group.pop(entry.label, None)
        self.leaving.remove(waiter)


class MessageQueues(dict[str, MessageQueue]):
    """The queues by name, so that all versions of a node share the same queue."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def of(self, name: str) -> MessageQueue:
        if name not in self or self[name].state is not self._engine.state:
            self[name] = MessageQueue(self._engine, name)
        return self[name]

    async def close(self) -> None: ...
