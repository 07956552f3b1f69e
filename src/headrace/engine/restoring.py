"""Rebuilds a run in memory from what is stored of it."""

from typing import TYPE_CHECKING

from headrace.engine.conversation import Bookmark, Conversation
from headrace.engine.frame import Frame
from headrace.engine.log import StoredRun
from headrace.engine.run import PLAIN_PROGRESS, OrphanedAction, Run
from headrace.flow.graph import Graph
from headrace.store.rows import OUT_OF_QUEUE

if TYPE_CHECKING:
    from headrace.engine.core import Engine


def restore(engine: "Engine", stored: StoredRun, graph: Graph) -> Run:
    row, result, progress = stored.row, stored.result, stored.progress
    trigger = engine.trigger(f"{row.flow}/{row.trigger}", graph)
    logged = zip(stored.entries, stored.values, strict=True)
    inputs = [value for entry, value in logged if entry.kind == "input"]
    run = Run(
        engine,
        engine.journal,
        engine.clock.now,
        row.id,
        graph,
        trigger,
        _session(engine, stored),
        inputs[-1],
        stored.entries[0].started,
        [(*entry,) for entry in stored.entries],
        stored.values,
        verified_customer=row.verified_customer,
        named_customer=row.customer,
        history=row.history,
        chat=trigger.chat_of(inputs[0], row.verified_customer),
        place=row.place or row.id,
        status=row.status,
        has_ended=result.has_ended,
        has_yielded_session=row.place == OUT_OF_QUEUE,
        wake_at=row.wake_at,
        waits_on=graph.nodes.get(progress["waitsOn"]),
        orphaned_actions=tuple(map(OrphanedAction._make, progress.get("orphaned_actions", ()))),
        # An earlier format has fewer of these.
        **{name: progress[name] for name in progress.keys() & PLAIN_PROGRESS},
    )
    run.tokens, run.cost, run.unpriced = row.tokens, row.cost, row.unpriced
    run.cached, run.saved = row.cached, row.saved
    run.replies, run.error, run.reply = result.replies, result.error, result.reply
    run.published = run.stored = result
    _read_log(run, stored)
    run.frames = Frame.restore(run, progress["frames"])
    run.root = run.frames.pop("")
    return run


def _session(engine: "Engine", stored: StoredRun) -> Conversation:
    """A session that is kept is loaded when the run gets its turn. Any other is stored with the run."""
    session = Conversation(engine, stored.row.session_key, is_kept=bool(stored.row.kept))
    if not session.is_kept:
        session.memory = stored.result.memory
        for turn in stored.progress["turns"]:
            session.append(turn)
    elif bookmark := stored.progress.get("bookmark"):
        session.bookmark = Bookmark(*bookmark)
    return session


def _read_log(run: Run, stored: StoredRun) -> None:
    run.flushed, run.stored_bytes = stored.flushed, stored.size
    run.records = [(*record,) for record in stored.records]
    run.latest = {record.key: record for record in stored.records}
    run.has_routed = any(entry.kind == "route" for entry in stored.entries)
    run.has_model_answered = any(
        phase == "started" and details["kind"] == "model" and run.latest[key].phase == "done"
        for key, phase, _, details in stored.records
    )
