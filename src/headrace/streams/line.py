"""Messages that wait their turn at one node. Each waits in its own run, and its place is stored."""

from collections import OrderedDict
from typing import NamedTuple

from headrace.engine.core import Engine
from headrace.streams.waiters import Waiter


class Place(NamedTuple):
    number: int
    arrived: float
    group: str | None
    waiter: Waiter


class Line:
    def __init__(self, engine: Engine, node: str) -> None:
        self._engine = engine
        self.state = engine.state
        self._scope, self._verdicts = f"line:{node}", f"verdicts:{node}"
        stored = [Place(*row[:3], Waiter(*row[3])) for row in self.state.scope(self._scope).values()]  # type: ignore[call-arg]
        self._places = OrderedDict((place.waiter, place) for place in sorted(stored))
        self._by_group = {place.group: place for place in stored if place.group is not None}

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self._places or _name(waiter) in self.state.scope(self._verdicts)

    @property
    def head(self) -> Place | None:
        return next(iter(self._places.values()), None)

    def join(self, waiter: Waiter, group: str | None, *, at_front: bool) -> None:
        """A message takes over the place of an earlier one of its group, which leaves by the port `dropped`."""
        head, earlier = self.head, self._by_group.get(group) if group is not None else None
        last = next(reversed(self._places.values()), None)
        number = head.number - 1 if head and at_front else last.number + 1 if last else 0
        place = Place(*(earlier[:2] if earlier else (number, self._engine.clock.now())), group, waiter)
        self._places[waiter] = place
        self.state.set(self._scope, _name(waiter), [*place[:3], [*waiter]])
        if earlier:
            self._places = OrderedDict(sorted(self._places.items(), key=lambda item: item[1].number))
            self.dismiss(earlier.waiter, "dropped")
        elif at_front:
            self._places.move_to_end(waiter, last=False)
        if group is not None:
            self._by_group[group] = place
        if head and head.waiter.is_gone(self._engine):
            self.leave(head.waiter)

    def leave(self, waiter: Waiter) -> str | None:
        """Returns the verdict on it, if it was dismissed."""
        verdict: str | None = self.state.get(self._verdicts, _name(waiter))
        self.state.delete(self._verdicts, _name(waiter))
        if place := self._places.pop(waiter, None):
            self.state.delete(self._scope, _name(waiter))
            if place.group is not None:
                self._by_group.pop(place.group, None)
            self.wake_head()
        return verdict

    def is_dismissed(self, waiter: Waiter) -> bool:
        return waiter not in self._places

    def dismiss(self, waiter: Waiter, port: str) -> None:
        """End its wait now. With no port, its message is forgotten."""
        waiter.wake(self._engine)
        self.leave(waiter)
        self.state.set(self._verdicts, _name(waiter), port)

    def dismiss_first(self, count: int, port: str) -> None:
        while count > 0 and (head := self.head):
            self.dismiss(head.waiter, port)
            count -= 1

    def wake_head(self) -> None:
        if head := self.head:
            head.waiter.wake(self._engine)


class Lines(dict[str, Line]):
    """By node id, so that the versions of a node share one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def of(self, node: str) -> Line:
        if node not in self or self[node].state is not self._engine.state:
            self[node] = Line(self._engine, node)
        return self[node]

    async def close(self) -> None: ...


def _name(waiter: Waiter) -> str:
    return f"{waiter.run}:{waiter.key}"
