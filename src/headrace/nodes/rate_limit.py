from typing import Annotated, Any, Literal

from pydantic import Field

from headrace.engine.core import Engine
from headrace.engine.step import Emit, Step
from headrace.errors import HeadraceError
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.flow.settings import Duration
from headrace.script.conditions import Condition
from headrace.script.templates import Template
from headrace.streams.fields import group_of, path_to
from headrace.streams.line import Line, Lines
from headrace.streams.paths import Path
from headrace.streams.waiters import Waiter

MOST_WAITING = 10_000
_SCOPE = "rates"


class RateSettings(NodeSettings):
    rate: float = Field(default=1, gt=0)
    """How many messages pass in each period."""
    per: Annotated[Duration, Field(gt=0)] = 1
    """The period."""
    mode: Literal["queue", "drop", "burst", "latest", "sample"] = "queue"
    """`queue` spaces messages evenly, and `drop` drops those that come too soon. `burst` drops only past `rate`
    in one period. `latest` holds the newest for each key and sends one at each tick, and `sample` sends them all."""
    key: Path = path_to("topic")
    """For `latest` and `sample`: the field that tells messages apart."""
    reset: Condition | None = None
    """A message for which this holds empties the queue, and goes no further."""
    flush: Template | None = None
    """A message for which this gives `true` or a number lets all or that many go now, and goes no further."""
    urgent: Condition | None = None
    """A message for which this holds goes to the front of the queue."""
    interval: Template | None = None
    """When this gives a number, that many seconds lie between messages from then on, until a reset."""


class RateLimit(Node[RateSettings]):
    """Passes messages no faster than a rate. The queue survives restarts."""

    type_name = "rateLimit"
    category = "Streams"
    ports = ("main", "dropped")
    pauses = True
    _started = 0.0
    """Ticks count from here."""

    def start(self, engine: Engine) -> None:
        self._started = engine.clock.now()

    def run(self, step: Step) -> Any:
        settings, line, waiter = self.settings, step.engine.service(Lines).of(self.id), Waiter.of(step)
        if waiter in line:
            return self._wait(step, line, waiter)
        if self._obeys(step, line):
            return Emit()
        now, sent = step.engine.clock.now(), self._stored(step)["sent"]
        if settings.mode == "burst":
            recent = [time for time in sent if time > now - settings.per]
            return self._pass(step, [*recent, now]) if len(recent) < settings.rate else self._drop(step)
        is_keyed = settings.mode in ("latest", "sample")
        if not is_keyed and not line and not line.leaving.head and now >= self._due(step, now):
            return self._pass(step, [now])
        if settings.mode == "drop":
            return self._drop(step)
        if len(line) >= MOST_WAITING:
            raise HeadraceError("overloaded", f"{MOST_WAITING:,} messages wait here already. Raise the rate.")
        group = group_of(step.input, settings.key) if is_keyed else None
        line.join(waiter, group, at_front=bool(settings.urgent and settings.urgent.holds(step)))
        return self._wait(step, line, waiter)

    def _obeys(self, step: Step, line: Line) -> bool:
        """Act on what the message asks of the node. Returns whether that is all it is for."""
        settings = self.settings
        if settings.reset and settings.reset.holds(step):
            line.dismiss(len(line), None)
            step.engine.state.delete(_SCOPE, self.id)
            return True
        interval = settings.interval.render(step) if settings.interval else None
        if isinstance(interval, int | float) and interval >= 0:
            self._store(step, interval=max(interval, 0.001))
            line.waiting.wake_head()
        flush = settings.flush.render(step) if settings.flush else None
        if flush is None or flush is False:
            return False
        count = min(int(flush), len(line)) if type(flush) in (int, float) else len(line)
        self._store(step, sent=[step.engine.clock.now()] if count > 0 else [])
        line.dismiss(count, "main")
        line.waiting.wake_head()
        return True

    async def _wait(self, step: Step, line: Line, waiter: Waiter) -> Any:
        try:
            while not ((leaving := line.leaving.head) and leaving.waiter == waiter):
                head, now = line.waiting.head, step.engine.clock.now()
                due = self._due(step, head.arrived) if head and head.waiter == waiter else None
                if due is not None and now >= due:
                    # Counting from when it was due keeps the rate exact, unless the server was away meanwhile.
                    self._store(step, sent=[due if now - due < self._interval(step) / 2 else now])
                    line.dismiss(len(line) if self.settings.mode == "sample" else 1, "main")
                else:
                    await step.pause(waiter.key, "running", due)
            return Emit((leaving.label, step.input)) if leaving.label else Emit()
        finally:
            if not step.run.is_detached:  # A run that has only left memory keeps its place.
                line.leave(waiter)

    def _due(self, step: Step, arrived: float) -> float:
        interval, sent = self._interval(step), self._stored(step)["sent"]
        last = min(sent[-1], step.engine.clock.now()) if sent else None  # The clock may have been set back.
        if self.settings.mode not in ("latest", "sample"):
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
        stored: dict[str, Any] = step.engine.state.get(_SCOPE, self.id, {"sent": []})
        return stored

    def _store(self, step: Step, **changes: Any) -> None:
        step.engine.state.set(_SCOPE, self.id, self._stored(step) | changes)
