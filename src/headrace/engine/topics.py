"""Messages by topic between the parts of a running project. They are not stored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Topics:
    may_lose_messages = False
    """In a cluster a message may be lost, so code that waits for one also polls."""

    def __init__(self) -> None:
        self._listeners: dict[str, list[Callable[..., object]]] = {}

    @contextmanager
    def listen(self, topic: str, listener: Callable[..., object]) -> Iterator[None]:
        listeners = self._listeners.setdefault(topic, [])
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[topic]

    def send(self, topic: str, *values: Any) -> None:
        """Pass plain values to the topic's listeners, in every process."""
        for listener in self._listeners.get(topic, ()):
            listener(*values)
