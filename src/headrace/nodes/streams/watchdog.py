import math
from contextlib import suppress
from typing import Any, Literal

from headrace.common.errors import HeadraceError
from headrace.config.settings import to_seconds
from headrace.engine.core import Engine
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.nodes.streams.shared.alarms import Alarms, wake_future_alarms
from headrace.nodes.streams.shared.groups import Group, GroupedSettings
from headrace.nodes.streams.shared.paths import Path
from headrace.script.conditions import Condition
from headrace.script.templates import Template


class WatchdogSettings(GroupedSettings):
    after: Template
    """Seconds, text such as `5m`, or a template that gives one. With `never`, only a reset ends the watch."""
    key: Path | None = None
    """A field such as `topic`, to watch each of its values separately."""
    extend: bool = True
    """Each message restarts the timer. Otherwise it runs from the first message."""
    keep: Literal["latest", "first"] = "latest"
    """Which message leaves by `expired`."""
    reset: Condition | None = None
    """A message that meets this condition ends the watch, and nothing is emitted."""


class Watchdog(Node[WatchdogSettings]):
    """Passes the first message on, and emits from `expired` once no more have come for a while."""

    type_name = "watchdog"
    category = "Streams"
    ports = ("main", "expired")
    pauses = True

    def check(self, check: Check) -> None:
        if not self.settings.after.expressions:
            check.attempt(self, "after", lambda: _seconds(self.settings.after.source))

    def start(self, engine: Engine) -> None:
        wake_future_alarms(engine, self.identity)

    def run(self, step: Step) -> Any:
        settings, state, alarms, scope = (
            self.settings,
            step.engine.state,
            Alarms(step),
            f"watched:{self.identity}",
        )

        def expire(group: str) -> Emit:
            message, _ = state.get(scope, group)
            state.delete(scope, group)
            return Emit(("expired", message))

        if step.carried:
            return alarms.wait(expire)
        group = Group.of(step, settings.key, across_sessions=settings.across_sessions).name
        if settings.reset and settings.reset.is_true(step):
            alarms.clear(group)
            state.delete(scope, group)
            return Emit()
        seconds = _seconds(settings.after.render(step))
        kept, is_timed = state.get(scope, group, (None, True))
        is_first = is_timed and not alarms.is_set(group)
        if seconds is not None and (is_first or settings.extend):
            alarms.set(group, seconds)
        message = step.input if is_first or settings.keep == "latest" else kept
        state.set(scope, group, [message, alarms.is_set(group)])
        return step.input if is_first else Emit()


def _seconds(after: Any) -> float | None:
    if after == "never":
        return None
    with suppress(TypeError, ValueError):
        if math.isfinite(seconds := float(to_seconds(after))):
            return max(seconds, 0)
    raise HeadraceError("bad_value", f"{after!r:.40} is not a duration such as 20s, or never.")
