import logging
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.settings import Duration
from headrace.engine.clock import Timer, iso
from headrace.engine.core import Engine
from headrace.engine.log import Result
from headrace.engine.run import Run
from headrace.engine.trigger import Trigger, TriggerSettings
from headrace.flow.checks import Check
from headrace.store.rows import ConversationKey

log = logging.getLogger("headrace")
QUEUED_TICKS = 100
_SCOPE = "schedules"
_LONGEST_SLEEP = 60
"""The trigger wakes at least this often, because timers do not notice when the machine sleeps or its clock is set."""
_CORRECTION = 3 * 3600
"""If the clock is set back by more than this, its earlier time was wrong. After a smaller step, a cron job must
not repeat the ticks in between.
"""
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def _cron(written: str) -> str:
    expression = _SHORTHANDS.get(written.strip().lower(), written)
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        fault = str(error).lower() or "it names no date that exists"
        raise ValueError(f'"{written}" is not a cron expression such as "30 2 * * 1-5": {fault}') from None
    return expression


def _zone(written: str) -> str:
    try:
        return ZoneInfo(written).key
    except (KeyError, ValueError, OSError):
        zones = {name.casefold(): name for name in available_timezones()}
    if written.strip().casefold() not in zones:
        hint = did_you_mean(written, zones.values()) or " Write one such as Europe/Berlin"
        raise ValueError(f'there is no time zone "{written}".{hint}')
    return zones[written.strip().casefold()]


def _once(written: Any) -> Any:
    if isinstance(written, bool | datetime | None) or str(written).lower() in ("true", "false"):
        return written
    try:
        return datetime.fromisoformat(str(written).strip())
    except ValueError:
        raise ValueError(f'"{written}" is neither true nor a time such as 2030-01-31 08:00') from None


class ScheduleSettings(TriggerSettings):
    cron_expression: Annotated[str, AfterValidator(_cron)] | None = None
    """Minute, hour, day, month and weekday. With six fields, seconds come first."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The time zone of `cronExpression` and `once`, such as `Europe/Berlin`."""
    every: Annotated[Duration, Field(ge=0.01)] | None = None
    """A fixed interval. The first run comes one interval after it is deployed."""
    once: Annotated[bool | datetime, BeforeValidator(_once)] = False
    """A date and time, or `true` for each time that the server starts or this flow changes."""
    initial_delay: Duration = 0
    """With `once: true`: how long after the start that run comes. Other ticks wait for it."""
    input: Any = None
    """Emitted as `input`."""
    overlap: Literal["skip", "queue", "allow"] = "skip"
    """What happens to a tick while the run of an earlier one is unfinished."""

    @model_validator(mode="after")
    def _require_one_schedule(self) -> Self:
        given = sum(map(bool, (self.cron_expression, self.every, isinstance(self.once, datetime))))
        if given > 1 or not (given or self.once):
            raise ValueError('give one of "cronExpression", "every" and "once"')
        return self


class _Started(dict[str, tuple[str, float]]):
    """For each node, its flow's source when that last changed in this process, and when its first run is due."""

    def __init__(self, _: Engine) -> None: ...

    async def close(self) -> None: ...


class ScheduleTrigger(Trigger[ScheduleSettings]):
    """Starts runs by the clock. Ticks that were missed while the server was down become one run."""

    type_name = "scheduleTrigger"
    output_fields = ("input", "timestamp")
    is_unattended = True
    _timer: Timer | None = None
    _has_begun = False

    @cached_property
    def _zone(self) -> ZoneInfo:
        return ZoneInfo(self.settings.timezone)

    def check(self, check: Check) -> None:
        check.attempt(self, "sessionId", lambda: self.session_id(self.as_input(None)))

    def as_input(self, body: Any) -> Any:
        input = self.settings.input if body is None else body
        return {"input": input, "timestamp": iso(datetime.now(UTC).timestamp())}

    def start(self, engine: Engine) -> None:
        settings, now = self.settings, engine.clock.now()
        moment = str(settings.once) if isinstance(settings.once, datetime) else None
        rule = [settings.cron_expression, settings.timezone, settings.every, moment]
        started, text = engine.service(_Started), engine.graph.sources[self.flow.file]
        is_changed = self.identity not in started or started[self.identity][0] != text
        begin = now + (settings.initial_delay if settings.once is True else 0)
        begin = begin if is_changed else min(begin, max(started[self.identity][1], now))
        started[self.identity] = text, begin
        if self._stored(engine).get("rule") != rule:
            self._store(engine, rule=rule, due=self._first(begin), at=now, ticks=[])
        if settings.once is True and is_changed:
            self._store(engine, ticks=self._stored(engine)["ticks"] or [begin])
        self._observer = partial(self._on_commit, engine)
        if settings.overlap == "queue":
            engine.observers.append(self._observer)
        self._timer = engine.clock.call_at(begin, partial(self._wake, engine))

    def stop(self, engine: Engine) -> None:
        if self._observer in engine.observers:
            engine.observers.remove(self._observer)
        if self._timer:
            self._timer.cancel()

    def _first(self, now: float) -> float | None:
        if isinstance(once := self.settings.once, datetime):
            return (once if once.tzinfo else once.replace(tzinfo=self._zone)).timestamp()
        return self._following(now, now)

    def _following(self, due: float, now: float) -> float | None:
        """The first tick after `now`, aligned with `due`."""
        if every := self.settings.every:
            return due + every * ((now - due) // every + 1)
        if expression := self.settings.cron_expression:
            ticks = (
                tick.timestamp() for tick in CronSim(expression, datetime.fromtimestamp(now, self._zone))
            )
            return next((tick for tick in ticks if tick > now), None)
        return None

    def _wake(self, engine: Engine) -> None:
        now, every, self._has_begun = engine.clock.now(), self.settings.every, True
        if now < self._stored(engine).get("at", now) - _CORRECTION:
            self._follow_corrected_clock(engine, now)
        stored = self._stored(engine)
        due, ticks = stored["due"], stored["ticks"]
        if due is not None and due <= now:
            queues = self.settings.overlap == "queue"
            if len(ticks) < QUEUED_TICKS if queues else not (ticks or self._is_busy(engine)):
                ticks = [*ticks, due]
            elif not stored.get("isSkipping"):
                log.warning("%s skips its ticks until an earlier run has finished.", self.id)
            is_skipping = ticks is stored["ticks"]
            due = self._following(due, now)
            self._store(engine, due=due, at=now, ticks=ticks, isSkipping=is_skipping)
        elif due is not None and every and due > now + every + 1:  # The clock has been set back.
            self._store(engine, due=(due := now + every))
        self._start_next(engine)
        wakes = [due] if due is not None else []
        wakes += [now + 1] if self._stored(engine)["ticks"] else []
        if wakes:
            self._timer = engine.clock.call_at(min(*wakes, now + _LONGEST_SLEEP), partial(self._wake, engine))

    def _follow_corrected_clock(self, engine: Engine, now: float) -> None:
        """Reschedule after a clock correction.

        Later ticks do not wait for an earlier run, which may sleep until the wrong date.
        """
        stored = self._stored(engine)
        due = self._following(now, now) or stored["due"]
        self._store(engine, due=due, at=now, ticks=[min(tick, now) for tick in stored["ticks"]], session="")

    def _on_commit(self, engine: Engine, run: Run, _: Result) -> None:
        if run.trigger.identity == self.identity and self._has_begun:
            self._start_next(engine)

    def _start_next(self, engine: Engine) -> None:
        ticks = self._stored(engine)["ticks"]
        if ticks and not self._is_busy(engine):
            try:
                run = engine.start(
                    self, {"input": self.settings.input, "timestamp": iso(ticks[0])}, due=ticks[0]
                )
            except HeadraceError as error:
                log.warning("%s cannot start a run yet. %s", self.id, error.message)
            else:
                self._store(engine, ticks=ticks[1:], session=run.session.id, customer=run.verified_customer)

    def _is_busy(self, engine: Engine) -> bool:
        stored = self._stored(engine)
        session = stored.get("session", "")
        key = ConversationKey(stored.get("customer") or session, self.flow.identity, "session", session)
        return self.settings.overlap != "allow" and bool(engine.dispatcher.queues[key])

    def _stored(self, engine: Engine) -> dict[str, Any]:
        stored: dict[str, Any] = engine.state.get(_SCOPE, self.identity, {})
        return stored

    def _store(self, engine: Engine, **changes: Any) -> None:
        engine.state.set(_SCOPE, self.identity, self._stored(engine) | changes)
