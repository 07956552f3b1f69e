"""The state machine of an effect: record the intent, make the call, record the outcome, and retry or ask a person."""

import asyncio
import hashlib
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from headrace.common.errors import HeadraceError
from headrace.common.values import pack, unpack
from headrace.engine import budget, once
from headrace.engine.call_slots import CallSlots, Slot
from headrace.engine.clock import is_misdated
from headrace.engine.crash_loops import SuspectCalls
from headrace.engine.effects import EffectCall, Handler, Once, RecordedError, stopped
from headrace.engine.log import Record
from headrace.tools.events import Event, UncertainEvent

_JITTER = 0.25
"""Random extra delay, so that runs which failed together do not all retry together."""


async def journalled(call_next: Handler, call: EffectCall) -> Any:
    record = await EffectAttempt(call, call_next).settle()
    if record.phase == "done":
        return record.data
    failure = record.data
    if record.phase == "unknown":
        failure = {"code": "outcome_unknown", "message": failure["message"]}
    raise RecordedError(failure, (call.key,))


def record_start(call: EffectCall, **more: Any) -> None:
    effect = call.effect
    details = {"kind": effect.kind, "name": effect.name, "arguments": effect.arguments, **more}
    if effect.only_reads and effect.kind != "model":
        details["onlyReads"] = True
    if effect.is_part:
        details["isPart"] = True
    call.step.run.record(call.key, "started", call.step.engine.secrets.scrub(details))
    call.step.run.note_progress()


def refuse(call: EffectCall, code: str, message: str) -> None:
    """Record that the effect fails without having been tried."""
    record_start(call)
    call.step.run.record(call.key, "failed", {"code": code, "message": message})


def mark_uncertain(call: EffectCall, cause: str, blames: int | None = None) -> None:
    """Record that the outcome is unknown.

    `blames` is the earlier run that caused this, if it was another run.
    """
    run, effect = call.step.run, call.effect
    run.has_acted = True
    message = f"It is not known whether {effect.name} happened. {cause}"
    run.record(call.key, "unknown", {"message": message, "once": call.once, "blames": blames})
    arguments = run.engine.secrets.scrub(effect.arguments)
    details = {"node": call.step.node.name, "effect": call.key, "arguments": arguments}
    run.notify(Event.UNCERTAIN, UncertainEvent, message=message, **details)


class EffectAttempt:
    """Drives one effect from its latest record to its outcome."""

    def __init__(self, call: EffectCall, call_next: Handler) -> None:
        self.call, self.call_next = call, call_next
        self.step, self.key, self.effect = call.step, call.key, call.effect
        self.run, self.engine = call.step.run, call.step.engine
        self._paused_after: Record | None = None
        self._slot: Slot = []
        self._is_suspect = False

    async def settle(self) -> Record:
        call, run, key = self.call, self.run, self.key
        while True:
            match record := call.record:
                case Record(phase="done" | "failed"):
                    return record
                case Record(phase="unknown"):
                    if run.is_cancelled:
                        raise stopped()
                    if run.trigger.is_unattended:
                        return record
                    # Wait even if the run has failed elsewhere.
                    await run.wait(key, "uncertain", None, yields_session=self.step.is_in_chat)
                case Record(phase="started") if key in run.attempts:
                    self._record_outcome(*await asyncio.shield(run.attempts[key]))
                case Record(phase="started") if not self.effect.is_repeatable:
                    mark_uncertain(call, "Headrace stopped while it was under way.")
                case Record(phase="cleared", data={"retryAt": until}) if self._must_pause(record, until):
                    await self._pause(record, until)
                case _ if call.once and await self._was_taken_by_another_run(call.once):
                    pass
                case _ if self._may_have_happened_since_the_backup():
                    self._require_may_start()
                    record_start(call)
                    mark_uncertain(
                        call, "This run comes from a backup, and may have gone on after that was made."
                    )
                case _:
                    await self._attempt()

    def _must_pause(self, record: Record, until: float) -> bool:
        now = self.engine.clock.now()
        return now < until and not is_misdated(record.at, now) and record is not self._paused_after

    async def _pause(self, record: Record, until: float) -> None:
        """Wait before a retry, normally by parking the run.

        It sleeps in real time inside an action, because the run cannot leave memory then, and for a
        scenario's model call, because the scenario's clock would not advance.
        """
        if self.effect.is_inside_action or (self.engine.is_offline and self.effect.kind == "model"):
            await asyncio.sleep(until - self.engine.clock.now())
            self._paused_after = record
        else:
            await self.step.pause(self.key, "running", until)

    async def _was_taken_by_another_run(self, key: Once) -> bool:
        call, run = self.call, self.run
        earlier = await once.find(run, key)
        if earlier is None:
            return False
        if not await once.is_for_same_customer(call, earlier):
            refuse(
                call,
                "already_done",
                f"{self.effect.name} has already been used for this, and runs only once.",
            )
        elif earlier.result is not None:
            record_start(call, reused=True)
            run.record(self.key, "done", unpack(earlier.result))
        elif self.effect.is_repeatable or earlier.run in (run.id, self._cleared_data.get("overrules")):
            return False
        else:
            record_start(call)
            mark_uncertain(call, "An earlier run with the same onceKey was cut off.", earlier.run)
        return True

    @property
    def _cleared_data(self) -> dict[str, Any]:
        """The data of the latest record, if that record clears the effect for another try."""
        record = self.call.record
        return (record.data or {}) if record and record.phase == "cleared" else {}

    def _may_have_happened_since_the_backup(self) -> bool:
        restored_at, record = self.engine.restored_at, self.call.record
        if not restored_at or self.effect.only_reads or (self.run.due or self.run.arrived) > restored_at:
            return False
        # The record is reliable again after an operator's decision, or a try of our own, since the restore.
        return (
            record is None or record.at < restored_at or not (record.phase == "started" or self._cleared_data)
        )

    async def _attempt(self) -> None:
        run, effect = self.run, self.effect
        self._require_may_start()
        try:
            # An effect inside an action uses that action's slot.
            if not effect.is_inside_action and not await self._acquire_slot():
                return
            self._require_may_start()
            tries = self.call.tries
            has_budget = effect.kind == "model" and tries == 1 and budget.admit_call(self.step)
            record_start(self.call, **({"try": tries} if tries > 1 else {}))
            if self.call.once:
                once.take(run, self.call.once)
            if has_budget or self._is_suspect or not effect.only_reads:
                await self._commit_intent()
        except BaseException:
            self._release_slot()
            raise
        if effect.only_reads:
            self._record_outcome(*await self._call())
        else:
            run.attempts[self.key] = self.engine.background(self._call())

    async def _acquire_slot(self) -> bool:
        """Wait for a call slot. Returns False if the effect has failed instead.

        Nothing is recorded while waiting, so a crash cannot make the effect uncertain.
        """
        run, effect, record = self.run, self.effect, self.call.record
        if self.engine.is_about_to_close:
            await self._wait_for_shutdown()
        try:
            if run.was_interrupted and record and record.phase == "started":
                # One restart counts once, however many of the run's calls it interrupted.
                run.was_interrupted, self._is_suspect = False, True
                async with self._queueing():
                    await self.engine.service(SuspectCalls).admit(
                        run, is_project_code=effect.runs_project_code
                    )
            self._slot = await self.engine.service(CallSlots).acquire(
                effect.destination or effect.name,
                run.session.key.flow,
                run.customer or run.trigger.sender(run.input),
                is_model=effect.kind == "model",
                waiting=self._queueing,
            )
        except TimeoutError:
            self._release_slot()
            await self._wait_for_shutdown()
        except HeadraceError as error:
            self._record_outcome(None, error)
            return False
        return True

    def _release_slot(self) -> None:
        slot, self._slot = self._slot, []
        self.engine.service(CallSlots).release(slot)
        if self._is_suspect:
            self._is_suspect = False
            self.engine.service(SuspectCalls).release(self.run)

    @asynccontextmanager
    async def _queueing(self) -> AsyncIterator[None]:
        """Raises TimeoutError if the run is cancelled meanwhile, or the engine stops."""
        self.run.note_progress()
        async with asyncio.timeout(0 if self.engine.is_closing else None) as timeout:
            self.run.waiting_for_slots[self.key] = timeout
            try:
                yield
            finally:
                del self.run.waiting_for_slots[self.key]

    async def _wait_for_shutdown(self) -> NoReturn:
        """Never return: raise if the run was cancelled, or else wait until the engine has stopped.

        In the second case the call is made after the next start.
        """
        while True:
            await self.step.pause(self.key, "running", self.engine.clock.now() + 1)

    async def _commit_intent(self) -> None:
        await self.run.journal.commit()
        try:
            self._require_may_start()
        except HeadraceError:
            once.conclude(self.run, self.key, self.call.once, "cleared")
            raise

    def _require_may_start(self) -> None:
        if self.effect.is_inside_action:
            return
        self.step.raise_if_stopped()
        if self.run.deadline is not None and self.engine.clock.now() > self.run.deadline:
            raise HeadraceError("stale", "The data that this run started from is too old to act on.")

    async def _call(self) -> tuple[Any, HeadraceError | None]:
        run, effect, call = self.run, self.effect, self.call
        call.idempotency_key = hashlib.blake2b(
            pack(call.once or (run.id, self.key)), digest_size=16
        ).hexdigest()
        seconds = effect.policy.timeout or effect.default_timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                if effect.only_reads and not effect.is_inside_action:
                    run.cancellable_calls[self.key] = timeout
                return await self.call_next(call), None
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
            run.cancellable_calls.pop(self.key, None)
            self._release_slot()

    def _record_outcome(self, result: Any, error: HeadraceError | None) -> None:
        run, key, retry, scrub = self.run, self.key, self.effect.policy.retry, self.engine.secrets.scrub
        run.interruptions = 0
        if error is None:
            run.has_acted |= not self.effect.is_repeatable
            run.has_model_answered |= self.effect.kind == "model"
            once.conclude(run, key, self.call.once, "done", scrub(result))
            return
        failure = scrub({"code": error.code, "message": error.message, **error.details})
        if error.cut_off and not self.effect.is_repeatable:
            mark_uncertain(self.call, failure["message"])
        elif retry and error.transient and (tries := self.call.tries) < retry.attempts:
            pause = max(retry.backoff * 2 ** (tries - 1), error.retry_after or 0)
            retry_at = self.engine.clock.now() + pause * (1 + self._jitter())
            once.conclude(
                run, key, self.call.once, "cleared", failure | {"retryAt": retry_at, "try": tries + 1}
            )
        elif error.code == "stopped":
            once.conclude(run, key, self.call.once, "cleared")
        else:
            once.conclude(run, key, self.call.once, "failed", failure)

    def _jitter(self) -> float:
        """No jitter in a scenario test, which moves its clock by exact amounts."""
        return 0 if self.engine.is_offline else random.uniform(0, _JITTER)
