"""Keeps an action from being started again by whoever does not know, or will not accept, that it was attempted.

That is a step which an `error` edge leads to, or a model in a later turn while the outcome is still unknown.
"""

import re
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any

from headrace.engine.attempts import mark_uncertain, record_start, refuse
from headrace.engine.conversation import Conversation
from headrace.engine.effects import EffectCall, Handler
from headrace.engine.log import Record
from headrace.engine.store import RunRow
from headrace.values import to_text

if TYPE_CHECKING:
    from headrace.engine.run import Run

_PROSE = re.compile(r"(reason|note|comment|message|description|text|memo|subject|summary|content)s?$", re.I)
_AMOUNT = re.compile(r"(amount|sum|total|price|value|quantity|cents|payload)$", re.I)


def no_repeats(call_next: Handler, call: EffectCall) -> Awaitable[Any]:
    step, run = call.step, call.step.run
    if call.effect.is_repeatable or call.effect.is_part:
        return call_next(call)
    if run.orphaned_actions and call.record is None:
        _compare_with_failed_steps(call)
    conversation = None if run.trigger.is_unattended else step.model_conversation
    return _in_conversation(conversation, call_next, call) if conversation else call_next(call)


async def _in_conversation(conversation: Conversation, call_next: Handler, call: EffectCall) -> Any:
    run = call.step.run
    own = f"{run.id} {call.key}"
    if not call.is_concluded:
        signature = _signature(call)
        if call.record is None:
            await _compare_with_earlier_turns(call, conversation, signature)
        conversation.note_unsettled(own, signature)
    try:
        return await call_next(call)
    finally:
        if not run.is_detached and not (call.record and call.record.phase in ("started", "unknown")):
            conversation.note_unsettled(own, None)


def orphaned_actions(run: "Run") -> Iterator[tuple[dict[str, Any], Record]]:
    """Each action that happened, or may have, in a step or branch that then failed, with its outcome."""
    for position in sorted(run.orphaned_actions):
        key, _, _, details = run.records[position]
        if run.latest[key].phase in ("done", "unknown", "noted"):
            yield details, run.latest[key]


def _compare_with_failed_steps(call: EffectCall) -> None:
    effect, run = call.effect, call.step.run
    arguments = run.engine.secrets.scrub(effect.arguments)
    for details, outcome in orphaned_actions(run):
        if details["name"] != effect.name:
            continue
        is_same = details["arguments"] == arguments
        is_reworded = call.step.is_chosen_by_model and _subject(details["arguments"]) == _subject(arguments)
        if is_same and outcome.phase == "done":
            record_start(call, reused=True)
            run.record(call.key, "done", outcome.data)
            return
        if is_same or (is_reworded and not effect.policy.once_key):
            verb = "has already been done" if outcome.phase == "done" else "may already have been done"
            earlier = f"{effect.name}({to_text(details['arguments']):.500})"
            refuse(call, "already_done", f"It was not started, because {earlier} {verb} in this run.")
            return


async def _compare_with_earlier_turns(call: EffectCall, conversation: Conversation, signature: str) -> None:
    for name, earlier in list(conversation.unsettled.items()):
        run_id = int(name.partition(" ")[0])
        if earlier != signature or run_id == call.step.run.id:
            continue
        if any(not row.has_ended for row in await call.step.engine.store.find(RunRow, run_id)):
            message = (
                f"{call.effect.name} was not started again. An earlier call may already have done this, "
                "and staff are finding out whether it did."
            )
            refuse(call, "outcome_pending", message)
        else:  # That run was cancelled with the question open, so this one asks it.
            conversation.note_unsettled(name, None)
            call.once = call.render_once()
            record_start(call)
            mark_uncertain(
                call, "An earlier turn of this conversation was cut off while doing the same.", run_id
            )
        return


def _signature(call: EffectCall) -> str:
    subject = call.render_once() or _subject(call.effect.arguments)
    return call.step.engine.digest([call.identity, call.step.run.customer, subject])


def _subject(value: Any, name: str = "") -> Any:
    """What an action is about: its arguments without the wording and amounts that a model varies between tries."""
    if isinstance(value, dict):
        parts = [[key, _subject(item, key)] for key, item in sorted(value.items())]
        return [part for part in parts if part[1]]
    if isinstance(value, list | tuple):
        return [_subject(item, name) for item in value]
    if isinstance(value, float) or _PROSE.search(name) or _AMOUNT.search(name):
        return None
    words = to_text(value).split() if isinstance(value, str | int) and not isinstance(value, bool) else []
    return re.sub(r"\W|_", "", words[0]).casefold() if len(words) == 1 else None
