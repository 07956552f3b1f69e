"""The one door to the world. Recovery, retries, timeouts, budgets and traces all live behind it."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.engine import budget
from headrace.engine.log import Phase, Record
from headrace.engine.store import OnceRow
from headrace.errors import HeadraceError
from headrace.flow.schema import EffectPolicy
from headrace.script.scope import Scope
from headrace.tools.events import Event, UncertainEvent
from headrace.values import pack, unpack

if TYPE_CHECKING:
    from headrace.engine.run import Run
    from headrace.engine.step import Step

ENDS_THE_STEP = frozenset(
    {"stopped", "outcome_unknown", "budget_exceeded", "stale", "unavailable", "bad_memory"}
)
"""Errors that a model must not be given the chance to work around."""

Once = tuple[str, str]
"""An effect's name and its `onceKey`."""


@dataclass(frozen=True)
class Effect:
    kind: str
    """`model`, `tool`, `request`, `publish` and so on."""
    name: str
    arguments: Any
    """For the trace, and for a person who has to say whether it happened."""
    call: Callable[[str], Awaitable[Any]]
    """Takes the idempotency key, and raises HeadraceError when it fails."""
    policy: EffectPolicy
    only_reads: bool = False
    """It changes nothing, so it may be repeated or abandoned, and it also runs in shadow mode."""
    default_timeout: float | None = None
    scope: Scope | None = None
    """What `onceKey` sees, if more than the step does."""
    is_inside_action: bool = False
    """An action that is under way asks for it, so it goes ahead even if the run has been halted."""

    @property
    def is_repeatable(self) -> bool:
        return self.only_reads or self.policy.idempotent


class RecordedError(HeadraceError):
    """A failure that the log holds, under the keys in `records`, and that comes back on every replay."""

    def __init__(self, failure: Mapping[str, Any], records: tuple[str, ...]) -> None:
        super().__init__(**failure)
        self.failure = dict(failure)
        self.records = records


def stopped() -> HeadraceError:
    return HeadraceError("stopped", "The run was cancelled, or failed elsewhere.")


async def call_for_real(step: "Step", effect: Effect, idempotency_key: str) -> Any:
    """The engine's default for `perform`. Shadow mode and scenario tests stand in for it."""
    return await effect.call(idempotency_key)


async def perform(step: "Step", key: str, effect: Effect) -> Any:
    record = step.run.latest.get(key)
    if record is None or record.phase not in ("done", "failed"):
        if effect.policy.once_key:
            once = (effect.name, effect.policy.once_key.render(effect.scope or step))
            async with step.hold("once", *once):
                record = await _Passage(step, key, effect, once).settle()
        else:
            record = await _Passage(step, key, effect, None).settle()
    if record.phase == "failed":
        raise RecordedError(record.data, (key,))
    return record.data


def conclude(run: "Run", key: str, once: Once | None, phase: Phase, data: Any = None) -> None:
    """Record how an attempt ended, for this run and for later ones with the same `onceKey`."""
    run.record(key, phase, data)
    if once and phase == "done":
        run.journal.put(OnceRow(once[0], once[1], run.id, pack(data)))
    elif once:
        run.journal.delete(OnceRow, *once)


class _Passage:
    """Takes one effect from wherever its record stands to `done` or `failed`."""

    def __init__(self, step: "Step", key: str, effect: Effect, once: Once | None) -> None:
        self.step, self.run, self.key, self.effect, self.once = step, step.run, key, effect, once
        self.scrub = step.engine.secrets.scrub

    async def settle(self) -> Record:
        run, key = self.run, self.key
        while True:
            record = run.latest.get(key)
            match record:
                case Record(phase="done" | "failed"):
                    return record
                case Record(phase="unknown"):
                    if run.is_cancelled:
                        raise stopped()
                    await run.wait(key, "uncertain", None)  # Also if the run has failed elsewhere.
                case Record(phase="started") if key in run.attempts:
                    self._judge(*await asyncio.shield(run.attempts[key]))
                case Record(phase="started") if not self.effect.is_repeatable:
                    self._doubt("Headrace stopped while it was under way.")
                case Record(phase="cleared", data={"retryAt": until}) if self.step.engine.clock.now() < until:
                    await self.step.pause(key, "running", until)
                case _ if self.once and await self._was_taken_by_another_run(self.once):
                    pass
                case _:
                    await self._attempt()

    async def _was_taken_by_another_run(self, once: Once) -> bool:
        for earlier in await self.step.engine.store.find(OnceRow, *once):
            if earlier.result is not None:
                self._begin(reused=True)
                self.run.record(self.key, "done", unpack(earlier.result))
                return True
            record = self.run.latest.get(self.key)
            overruled = record and record.phase == "cleared" and (record.data or {}).get("overrules")
            if earlier.run not in (self.run.id, overruled) and not self.effect.is_repeatable:
                self._begin()
                self._doubt("An earlier run with the same onceKey was cut off.", earlier.run)
                return True
        return False

    async def _attempt(self) -> None:
        run, effect = self.run, self.effect
        self._require_go_ahead()
        has_budget = effect.kind == "model" and budget.admit_call(self.step)
        match run.latest.get(self.key):
            case Record(data={"try": number}):
                self._begin(**{"try": number})
            case _:
                self._begin()
        if self.once:
            run.journal.put(OnceRow(*self.once, run.id, None))
        if has_budget or not effect.only_reads:
            await run.journal.commit()
            try:
                self._require_go_ahead()
            except HeadraceError:
                conclude(run, self.key, self.once, "cleared")
                raise
        if effect.only_reads:
            self._judge(*await self._call())
        else:
            run.attempts[self.key] = self.step.engine.background(self._call())

    def _require_go_ahead(self) -> None:
        if self.effect.is_inside_action:
            return
        self.step.proceed()
        if self.run.deadline is not None and self.step.engine.clock.now() > self.run.deadline:
            raise HeadraceError("stale", "The data that this run started from is too old to act on.")

    def _begin(self, **more: Any) -> None:
        details = {
            "kind": self.effect.kind,
            "name": self.effect.name,
            "arguments": self.effect.arguments,
            **more,
        }
        self.run.record(self.key, "started", self.scrub(details))

    async def _call(self) -> tuple[Any, HeadraceError | None]:
        run, effect = self.run, self.effect
        identity = hashlib.blake2b(pack(self.once or (run.id, self.key)), digest_size=16).hexdigest()
        seconds = effect.policy.timeout or effect.default_timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                if effect.only_reads and not effect.is_inside_action:
                    run.reading[self.key] = timeout
                return await self.step.engine.perform(self.step, effect, identity), None
        except TimeoutError:
            if run.is_cancelled and effect.only_reads:
                return None, stopped()
            message = f"{effect.name} gave no answer in time" + (f" ({seconds:g} s)." if seconds else ".")
            return None, HeadraceError("timeout", message, transient=True, cut_off=True)
        except HeadraceError as error:
            return None, error
        except Exception as error:
            return None, HeadraceError("internal", f"{type(error).__name__}: {error}", cut_off=True)
        finally:
            run.reading.pop(self.key, None)

    def _judge(self, result: Any, error: HeadraceError | None) -> None:
        run, retry = self.run, self.effect.policy.retry
        run.recoveries = 0
        if error is None:
            run.has_acted |= not self.effect.is_repeatable
            conclude(run, self.key, self.once, "done", self.scrub(result))
            return
        failure = self.scrub({"code": error.code, "message": error.message, **error.details})
        if error.cut_off and not self.effect.is_repeatable:
            self._doubt(failure["message"])
        elif (
            retry and error.transient and (tries := run.latest[self.key].data.get("try", 1)) < retry.attempts
        ):
            pause = max(retry.backoff * 2 ** (tries - 1), error.retry_after or 0)
            retry_at = self.step.engine.clock.now() + pause
            conclude(run, self.key, self.once, "cleared", failure | {"retryAt": retry_at, "try": tries + 1})
        elif error.code == "stopped":
            conclude(run, self.key, self.once, "cleared")
        else:
            conclude(run, self.key, self.once, "failed", failure)

    def _doubt(self, cause: str, blames: int | None = None) -> None:
        run, effect = self.run, self.effect
        run.has_acted = True
        message = f"It is not known whether {effect.name} happened. {cause}"
        if run.trigger.is_unattended:
            run.record(self.key, "failed", {"code": "outcome_unknown", "message": message})
            return
        run.record(self.key, "unknown", {"message": message, "once": self.once, "blames": blames})
        details = {"node": self.step.node.name, "effect": self.key, "arguments": self.scrub(effect.arguments)}
        run.notify(Event.UNCERTAIN, UncertainEvent, message=message, **details)
