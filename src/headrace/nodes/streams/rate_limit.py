import hashlib
import math
from typing import Annotated, Any, Literal

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.config.settings import Duration
from headrace.engine.core import Engine
from headrace.engine.step import Emit, Step
from headrace.flow.node import Node
from headrace.nodes.streams.shared.groups import Group, GroupedSettings, key_in
from headrace.nodes.streams.shared.message_queue import MessageQueue, MessageQueues
from headrace.nodes.streams.shared.paths import Path
from headrace.nodes.streams.shared.waiters import Waiter
from headrace.script.conditions import Condition
from headrace.script.templates import Template

MOST_WAITING = 10_000
_SCOPE = "rates"
_TOPIC = Path("topic")


class RateSettings(GroupedSettings):
    rate: float = Field(default=1, gt=0)
    """How many messages pass in each period."""
    per: Annotated[Duration, Field(gt=0)] = 1
    """The period."""
    mode: Literal["queue", "drop", "burst", "latest", "sample"] = "queue"
    """`queue` spaces messages evenly, and `drop` drops those that come too soon. `burst` drops only past `rate`
    in one period. `latest` holds the newest for each key and sends one at each tick, and `sample` sends them all."""
    key: Path | None = None
    """A field such as `topic`, to give each of its values its own limit. For `latest` and `sample`, it groups the
    held messages instead, and is `topic` by default.
    """
    reset: Condition | None = None
    """A message that meets this condition empties the queue, and is not passed on."""
    flush: Template | None = None
    """A message for which this gives `true` or a number releases all or that many messages now, and is not passed on.
    """
    urgent: Condition | None = None
    """A message that meets this condition goes to the front of the queue."""
    interval: Template | None = None
    """When this gives a number, it becomes the seconds between messages, until a reset."""


class RateLimit(Node[RateSettings]):
    """Passes messages no faster than a rate. The queue survives restarts."""

    type_name = "rateLimit"
    category = "Streams"
    ports = ("main", "dropped")
    pauses = True
    _started = 0.0
    """The time from which ticks are counted."""

    @property
    def _holds_latest(self) -> bool:
        return self.settings.mode in ("latest", "sample")

    def start(self, engine: Engine) -> None:
        """Wake the queues.

        A message that began to wait while the clock was ahead would otherwise sleep until that date.
        """
        self._started = engine.clock.now()
        queues = engine.service(MessageQueues)
        queues.of(self.identity).waiting.wake_head()
        for name in engine.state.scope(_SCOPE):
            if name.partition("\t")[0] == self.identity and _follow_clock(engine, name):
                queues.of(name).waiting.wake_head()

    def run(self, step: Step) -> Any:
        settings, waiter = self.settings, Waiter.of(step)
        queue = step.engine.service(MessageQueues).of(self._limit(step))
        if waiter in queue:
            return self._wait(step, queue, waiter)
        if self._apply_commands(step, queue):
            return Emit()
        now, sent = step.engine.clock.now(), self._stored(step)["sent"]
        if settings.mode == "burst":
            recent = [time for time in sent if time > now - settings.per]
            return self._pass(step, [*recent, now]) if len(recent) < settings.rate else self._drop(step)
        if not self._holds_latest and not queue and not queue.leaving.head and now >= self._due(step, now):
            return self._pass(step, [now])
        if settings.mode == "drop":
            return self._drop(step)
        if len(queue) >= MOST_WAITING:
            raise HeadraceError("overloaded", f"{MOST_WAITING:,} messages wait here already. Raise the rate.")
        group = Group.of(step, settings.key or _TOPIC, across_sessions=settings.across_sessions)
        is_urgent = bool(settings.urgent and settings.urgent.is_true(step))
        queue.join(waiter, group.name if self._holds_latest else None, at_front=is_urgent)
        return self._wait(step, queue, waiter)

    def _limit(self, step: Step) -> str:
        """The name of the limit that the message counts against.

        The key is hashed, because it may be too long for a name.
        """
        key = "" if self._holds_latest else key_in(step, self.settings.key)
        return f"{self.identity}\t{hashlib.sha256(key.encode()).hexdigest()[:32]}" if key else self.identity

    def _apply_commands(self, step: Step, queue: MessageQueue) -> bool:
        """Apply `reset`, `interval` and `flush`.

        Returns True if the message is only a command, and is not passed on.
        """
        settings = self.settings
        if settings.reset and settings.reset.is_true(step):
            queue.release(len(queue), None)
            step.engine.state.delete(_SCOPE, self._limit(step))
            return True
        interval = settings.interval.render(step) if settings.interval else None
        if isinstance(interval, int | float) and 0 <= interval < math.inf:
            self._store(step, interval=max(interval, 0.001))
            queue.waiting.wake_head()
        flush = settings.flush.render(step) if settings.flush else None
        if flush is None or flush is False or (isinstance(flush, float) and math.isnan(flush)):
            return False
        count = int(max(min(len(queue), flush), 0)) if type(flush) in (int, float) else len(queue)
        self._store(step, sent=[step.engine.clock.now()] if count > 0 else [])
        queue.release(count, "main")
        queue.waiting.wake_head()
        return True

    async def _wait(self, step: Step, queue: MessageQueue, waiter: Waiter) -> Any:
        try:
            while not ((leaving := queue.leaving.head) and leaving.waiter == waiter):
                now = step.engine.clock.now()
                head = queue.waiting.head_as_of(now)
                due = self._due(step, head.arrived) if head and head.waiter == waiter else None
                if due is not None and now >= due:
                    # Counting from the due time keeps the rate exact, unless the server was down meanwhile.
                    self._store(step, sent=[due if now - due < self._interval(step) / 2 else now])
                    queue.release(len(queue) if self.settings.mode == "sample" else 1, "main")
                else:
                    await step.pause(waiter.key, "running", due, yields_session=self._holds_latest)
            return Emit((leaving.label, step.input)) if leaving.label else Emit()
        finally:
            if not step.is_unloaded:  # A run that is only unloaded from memory keeps its position.
                queue.leave(waiter)

    def _due(self, step: Step, arrived: float) -> float:
        interval, sent = self._interval(step), self._stored(step)["sent"]
        last = sent[-1] if sent else None
        if not self._holds_latest:
            return arrived if last is None else float(last + interval)
        after = arrived if last is None else max(arrived, last + interval / 2)
        return float(after + interval - (after - self._started) % interval)

    def _interval(self, step: Step) -> float:
        return float(self._stored(step).get("interval", self.settings.per / self.settings.rate))

    def _pass(self, step: Step, sent: list[float]) -> Any:
        self._store(step, sent=sent)
        return step.input

    def _drop(self, step: Step) -> Emit:
        return Emit(("dropped", step.input))

    def _stored(self, step: Step) -> dict[str, Any]:
        _follow_clock(step.engine, name := self._limit(step))
        stored: dict[str, Any] = step.engine.state.get(_SCOPE, name, {"sent": []})
        return stored

    def _store(self, step: Step, **changes: Any) -> None:
        step.engine.state.set(_SCOPE, self._limit(step), self._stored(step) | changes)


def _follow_clock(engine: Engine, name: str) -> bool:
    """If the clock has been set back, count the last message as sent now. Returns whether the clock was set back."""
    stored, now = engine.state.get(_SCOPE, name, {}), engine.clock.now()
    if not (sent := stored.get("sent")) or sent[-1] <= now:
        return False
    engine.state.set(_SCOPE, name, stored | {"sent": [now - (sent[-1] - time) for time in sent]})
    return True
