"""Messages that wait their turn at one node. Each waits in its own run, and its place is stored."""

from collections import OrderedDict
from typing import NamedTuple

from headrace.engine.core import Engine
from headrace.nodes.streams.shared.waiters import Waiter


class Place(NamedTuple):
    number: int
    waiter: Waiter
    arrived: float
    label: str | None
    """While it waits, its group. Once it is dismissed, the port that it leaves by."""


class Queue:
    """Stored places, in order. Whoever comes to the front is woken."""

    def __init__(self, engine: Engine, scope: str) -> None:
        self._engine, self._scope = engine, scope
        rows = sorted(engine.state.scope(scope).values())
        self._in_order = OrderedDict((row[0], Place(row[0], Waiter(*row[1]), *row[2:])) for row in rows)
        self.places = {place.waiter: place for place in self._in_order.values()}

    @property
    def head(self) -> Place | None:
        return next(iter(self._in_order.values()), None)

    def head_as_of(self, now: float) -> Place | None:
        """If the clock has been set back since the head arrived, it counts as arriving now."""
        if (head := self.head) and head.arrived > now:
            self._put(head._replace(arrived=now))
        return self.head

    def add(self, waiter: Waiter, label: str | None, *, at_front: bool = False) -> None:
        while (head := self.head) and head.waiter.is_gone(self._engine):
            self.remove(head.waiter)
        last = next(reversed(self._in_order.values()), None)
        number = head.number - 1 if head and at_front else last.number + 1 if last else 0
        self._put(Place(number, waiter, self._engine.clock.now(), label))
        self._in_order.move_to_end(number, last=not at_front)

    def replace(self, earlier: Waiter, waiter: Waiter) -> None:
        self._put(self.places.pop(earlier)._replace(waiter=waiter))

    def remove(self, waiter: Waiter) -> Place | None:
        if place := self.places.pop(waiter, None):
            del self._in_order[place.number]
            self._engine.state.delete(self._scope, str(place.number))
            self.wake_head()
        return place

    def wake_head(self) -> None:
        if head := self.head:
            head.waiter.wake(self._engine)

    def _put(self, place: Place) -> None:
        number, waiter, *rest = self.places[place.waiter] = self._in_order[place.number] = place
        self._engine.state.set(self._scope, str(number), [number, [*waiter], *rest])


class Line:
    """Those that are dismissed leave one after another, since runs that are woken together go on in any order."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.state = engine.state
        self.waiting, self.leaving = Queue(engine, f"waiting:{name}"), Queue(engine, f"leaving:{name}")
        self._by_group = {place.label: waiter for waiter, place in self.waiting.places.items()}

    def __len__(self) -> int:
        return len(self.waiting.places)

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self.waiting.places or waiter in self.leaving.places

    def join(self, waiter: Waiter, group: str | None, *, at_front: bool) -> None:
        """A message takes the place of an earlier one of its group, which leaves by the port `dropped`."""
        earlier, self._by_group[group] = self._by_group.get(group), waiter
        if group is not None and earlier and earlier in self.waiting.places:
            self.waiting.replace(earlier, waiter)
            self.leaving.add(earlier, "dropped")
            self.leaving.wake_head()
        else:
            self.waiting.add(waiter, group, at_front=at_front)

    def dismiss(self, count: int, port: str | None) -> None:
        """End the wait of the first few. With no port, their messages are forgotten."""
        while count > 0 and (head := self.waiting.head):
            self.leave(head.waiter)
            self.leaving.add(head.waiter, port)
            count -= 1
        self.leaving.wake_head()

    def leave(self, waiter: Waiter) -> None:
        if place := self.waiting.remove(waiter):
            self._by_group.pop(place.label, None)
        self.leaving.remove(waiter)


class Lines(dict[str, Line]):
    """By name, so that the versions of a node share one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def of(self, name: str) -> Line:
        if name not in self or self[name].state is not self._engine.state:
            self[name] = Line(self._engine, name)
        return self[name]

    async def close(self) -> None: ...
