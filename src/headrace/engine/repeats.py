"""Keeps an action that was already attempted from being started again.

The repeat could come from a step after an `error` edge, or from a model in a later turn while an operator is
still dealing with the first attempt.
"""

from collections.abc import Awaitable, Iterator
from typing import Any, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.engine import once
from headrace.engine.action_subjects import subject_of, without_remarks
from headrace.engine.attempts import mark_uncertain, record_start, refuse
from headrace.engine.conversation import Conversation
from headrace.engine.effects import EffectCall, Handler, Once
from headrace.engine.log import Entry, Record
from headrace.engine.run import OrphanedAction, Run
from headrace.engine.step import Step
from headrace.store.rows import RunRow

_NOT_AN_ACTION = frozenset({"onlyReads", "isPart", "reused"})
_MAX_REPORTED = 50
_UNSETTLED = "(unsettled)"


class Signature(NamedTuple):
    """Digests by which a later turn recognises the same action."""

    subject: str
    exact: str

    @classmethod
    def of(cls, step: Step, action: str, arguments: Any, once_key: Once | None = None) -> "Signature":
        views = (subject_of(arguments), without_remarks(arguments))
        return cls(*(step.engine.digest([action, once_key or view]) for view in views))


def prevent_repeats(call_next: Handler, call: EffectCall) -> Awaitable[Any]:
    if call.effect.is_repeatable or call.effect.is_part:
        return call_next(call)
    if call.step.run.orphaned_actions and _is_first_try(call):
        _compare_with_failed_steps(call)
    step, run = call.step, call.step.run
    if step.model_conversation is None:
        # An action before any choice, such as a typing indicator, is in every turn, and must not block them all.
        if not (run.has_model_answered or run.has_routed):
            return call_next(call)
        if _is_ordered_by_history_alone(run) and not call.effect.policy.once_key:
            return _with_history_marker(call_next, call)
    if conversations := loaded_conversations(step):
        return _in_conversations(conversations, call_next, call)
    return call_next(call)


def note_failed_step(step: Step) -> None:
    """Remember the actions of a failed step, and of the steps before it, when an `error` edge is followed."""
    if step.run.has_acted:
        _note_actions(step, (step.key(""),), step.ready_since, is_of_failed_step=True)
        if way := list(_path_to(step)):
            keys = tuple(f"{entry.key}:" for entry in way)
            _note_actions(step, keys, way[-1].started, is_of_failed_step=False)


def note_failed_branch(step: Step, name: str) -> None:
    if step.run.has_acted:
        _note_actions(step, (f"{step.key(name)}/",), step.ready_since, is_of_failed_step=True)


def note_partial_action(call: EffectCall) -> None:
    """Remember a composite action that failed after some of its effects had happened."""
    run, details = call.step.run, {"name": call.effect.name, "arguments": call.effect.arguments}
    run.orphaned_actions += (OrphanedAction(len(run.records), call.step.frame.item, True),)
    run.record(call.key, "noted", run.engine.secrets.scrub(details))


def orphaned_actions(step: Step) -> list[tuple[dict[str, Any], Record]]:
    """The actions, with their outcomes, that every model in the run is told of.

    Those in a batch are left out.
    """
    run = step.run
    return list(_outcomes(run, [each for each in run.orphaned_actions if not each.item]))[-_MAX_REPORTED:]


def loaded_conversations(step: Step) -> list[Conversation]:
    """The conversations in memory whose next turn may come while this step waits for staff."""
    if not step.is_in_chat:
        return []
    found = (step.model_conversation, step.session if step.session.is_kept else None)
    return [each for each in dict.fromkeys(found) if each]


async def claim_request(step: Step, name: str, conversations: list[Conversation], request: Signature) -> None:
    """Keep a later turn from asking staff for the same action, because they might approve both."""
    is_chosen = step.model_conversation is not None or step.run.has_routed
    if not (is_chosen or step.session.is_kept):
        return  # Every message comes here, in a session of its own, so each is a request of its own.
    for _, _, run_id in _earlier_turns(step, conversations, request.subject if is_chosen else request.exact):
        if await is_run_unfinished(step, run_id):
            message = "This was not started again. Staff are dealing with an earlier request for the same."
            raise HeadraceError("outcome_pending", message)
    _note(step, step.key(name), conversations, request)


def release_request(step: Step, name: str, conversations: list[Conversation]) -> None:
    _note(step, step.key(name), conversations, None)


def _is_first_try(call: EffectCall) -> bool:
    """Whether the call is new, or its run was retried. A retry does not show that nobody else has done it."""
    record = call.record
    return record is None or (record.phase == "cleared" and not record.data)


def _note(step: Step, key: str, conversations: list[Conversation], signature: Signature | None) -> None:
    for conversation in conversations:
        conversation.note_unsettled(f"{step.run.id} {key}", signature and " ".join(signature))


async def _in_conversations(conversations: list[Conversation], call_next: Handler, call: EffectCall) -> Any:
    step = call.step
    if not call.is_concluded:
        signature = Signature.of(step, call.identity, call.effect.arguments, call.render_once())
        if _is_first_try(call):
            # A model varies the amount and the wording between tries. A flow does not.
            wanted = signature.subject if step.model_conversation else signature.exact
            earlier = _earlier_turns(step, conversations, wanted)
            if earlier and await _defer_to_earlier_turn(call, earlier[0][2]):
                for conversation, name, _ in earlier:
                    if name == earlier[0][1]:
                        conversation.note_unsettled(name, None)
        _note(step, call.key, conversations, signature)
    try:
        return await call_next(call)
    finally:
        if _is_settled(call):
            _note(step, call.key, conversations, None)


def _is_ordered_by_history_alone(run: Run) -> bool:
    """Whether the history's next turn may come in another session, which does not wait for this run to end."""
    has_one_session = run.has_named_session and run.session.id == run.history
    return run.history is not None and not has_one_session and not run.trigger.is_unattended


async def _with_history_marker(call_next: Handler, call: EffectCall) -> Any:
    """Guard an action that follows the agent with an internal `onceKey`, held while its outcome is unknown."""
    step, run = call.step, call.step.run
    history = [run.verified_customer, run.trigger.flow.identity, run.history]
    marker = (
        _UNSETTLED,
        step.engine.digest([history, call.identity, without_remarks(call.effect.arguments)]),
    )
    async with step.lock("once", *marker):
        earlier = await once.find(run, marker)
        is_own = earlier.run == run.id if earlier else not call.is_concluded
        if earlier and not is_own and _is_first_try(call):
            is_own = await _defer_to_earlier_turn(call, earlier.run)
        if is_own:
            once.take(run, marker)
        try:
            return await call_next(call)
        finally:
            # An action that waits for its next try is known not to have happened.
            if is_own and (_is_settled(call) or (call.record and call.record.phase == "cleared")):
                once.free(run, marker)


def _is_settled(call: EffectCall) -> bool:
    return not call.is_outcome_open and not call.step.is_unloaded


def _path_to(step: Step) -> Iterator[Entry]:
    """The steps in the same frame that led to this one, the nearest first."""
    entry = step.source_entry
    while entry.kind not in ("input", "branch"):
        yield entry
        entry = Entry._make(step.run.entries[entry.source])


def _note_actions(step: Step, prefixes: tuple[str, ...], since: float, *, is_of_failed_step: bool) -> None:
    run, found = step.run, []
    for position in reversed(range(len(run.records))):
        key, phase, at, details = run.records[position]
        if at < since:
            break
        is_action = phase == "started" and details["kind"] != "model" and _NOT_AN_ACTION.isdisjoint(details)
        if is_action and key.startswith(prefixes) and run.latest[key].phase in ("done", "unknown"):
            found.append(OrphanedAction(position, step.frame.item, is_of_failed_step))
    run.orphaned_actions = tuple(dict.fromkeys((*run.orphaned_actions, *found)))


def _outcomes(run: Run, actions: list[OrphanedAction]) -> Iterator[tuple[dict[str, Any], Record]]:
    for position in sorted({each.position for each in actions}):
        key, _, _, details = run.records[position]
        if run.latest[key].phase in ("done", "unknown", "noted"):
            yield details, run.latest[key]


def _compare_with_failed_steps(call: EffectCall) -> None:
    effect, run, is_chosen_by_model = call.effect, call.step.run, call.step.is_chosen_by_model
    arguments = run.engine.secrets.scrub(effect.arguments)
    earlier_actions = [
        each
        for each in run.orphaned_actions
        if call.key.startswith(each.item) and (each.is_of_failed_step or is_chosen_by_model)
    ]
    for details, outcome in _outcomes(run, earlier_actions):
        if details["name"] != effect.name:
            continue
        is_same = details["arguments"] == arguments
        is_reworded = is_chosen_by_model and subject_of(details["arguments"]) == subject_of(arguments)
        if is_same and outcome.phase == "done":
            record_start(call, reused=True)
            run.record(call.key, "done", outcome.data)
            return
        if is_same or (is_reworded and not effect.policy.once_key):
            verb = "has already been done" if outcome.phase == "done" else "may already have been done"
            earlier = f"{effect.name}({to_text(details['arguments']):.500})"
            refuse(call, "already_done", f"It was not started, because {earlier} {verb} in this run.")
            return


async def _defer_to_earlier_turn(call: EffectCall, run_id: int) -> bool:
    """Handle a call that an earlier run attempted with an unknown outcome.

    It is refused while that run is unfinished. Otherwise it becomes uncertain in that run's place, and this
    returns True.
    """
    if await is_run_unfinished(call.step, run_id):
        message = (
            f"{call.effect.name} was not started again. An earlier call may already have done this, "
            "and staff are finding out whether it did."
        )
        refuse(call, "outcome_pending", message)
        return False
    call.once = call.render_once()  # That run was cancelled before an operator had resolved it.
    record_start(call)
    mark_uncertain(call, "An earlier turn of this conversation was cut off while doing the same.", run_id)
    return True


def _earlier_turns(
    step: Step, conversations: list[Conversation], digest: str
) -> list[tuple[Conversation, str, int]]:
    """The unsettled calls of other runs whose signature has this digest: where each is noted, its name, and its run."""
    return [
        (conversation, name, run_id)
        for conversation in conversations
        for name, signature in conversation.unsettled.items()
        if digest in signature and (run_id := int(name.partition(" ")[0])) != step.run.id
    ]


async def is_run_unfinished(step: Step, run_id: int) -> bool:
    return any(not row.has_ended for row in await step.engine.store.find(RunRow, run_id))
