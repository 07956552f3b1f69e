"""A stored run as the API and the command line show it."""

import re
from typing import Any, cast

from headrace.common.values import to_text, unpack
from headrace.engine import ids
from headrace.engine.clock import iso
from headrace.engine.log import Record, Result, StoredRun
from headrace.engine.trace_types import (
    Approval,
    ConversationSummary,
    EffectStatus,
    RunError,
    RunOutcome,
    RunSummary,
    RunTrace,
    Spending,
    TraceEffect,
    TraceStep,
)
from headrace.flow.graph import Graph
from headrace.store.rows import ApprovalRow, ConversationRow, RunRow

_STEP_OF_EFFECT = re.compile(r"(.*/([^/]*)#\d+):[^#]*", re.DOTALL)
_STATUS: dict[str, EffectStatus] = {
    "started": "running",
    "done": "done",
    "failed": "failed",
    "unknown": "uncertain",
    "cleared": "pending",
}


def outcome(result: Result) -> RunOutcome:
    reply = result.reply
    return {
        "id": result.id,
        "runId": result.id,
        "flow": result.flow,
        "trigger": result.trigger,
        "sessionId": result.session_id,
        "customer": result.customer,
        "status": result.status,
        "response": result.response,
        "output": result.output,
        "memory": result.memory,
        "error": cast("RunError | None", result.error),
        "reply": {"statusCode": reply.status, "body": to_text(reply.body)} if reply else None,
    }


def shown_event(event: dict[str, Any]) -> dict[str, Any]:
    return event | {"run": outcome(event["run"])} if event["type"] == "done" else event


def summary(row: RunRow) -> RunSummary:
    """What a listing shows. It needs none of the run's log."""
    return {
        "id": ids.show(row.id),
        "flow": row.flow,
        "trigger": row.trigger,
        "sessionId": row.session,
        "customer": row.customer,
        "status": row.status,
        "version": ids.show(row.version),
        "startedAt": iso(ids.time_of(row.id)),
        "seconds": round(max(row.updated - ids.time_of(row.id), 0), 6),
        **spending(row.tokens, row.cost, row.unpriced),
        "cachedTokens": row.cached,
        "saved": row.saved,
    }


def spending(tokens: int, cost: float, unpriced: int) -> Spending:
    """`cost` leaves out the calls whose price is not known, and is None if that is all of them."""
    return {"tokens": tokens, "cost": None if unpriced and not cost else cost, "unpricedCalls": unpriced}


def trace(stored: StoredRun) -> RunTrace:
    steps: list[TraceStep] = [
        {
            "key": entry.key,
            "kind": entry.kind,
            "flow": entry.node.partition("/")[0],
            "node": entry.node.partition("/")[2],
            "port": entry.port,
            "input": stored.values[entry.source],
            "output": value if entry.port else None,
            "startedAt": iso(entry.started),
            "seconds": round(entry.ended - entry.started, 6),
            **(entry.note or {}),  # type: ignore[typeddict-item]
        }
        for entry, value in zip(stored.entries[1:], stored.values[1:], strict=True)
        if entry.kind != "input"
    ]
    return {
        **summary(stored.row),
        **outcome(stored.result),
        "input": stored.values[0],
        "path": [step["node"] for step in steps if step["kind"] == "step"],
        "steps": steps,
        "effects": effects(stored.records),
    }


def effects(records: list[Record]) -> list[TraceEffect]:
    """Each effect once, as its latest record leaves it."""
    by_key: dict[str, Any] = {}
    started: dict[str, float] = {}
    for key, phase, at, data in records:
        if phase == "started" and (place := _STEP_OF_EFFECT.fullmatch(key)):
            attempts = by_key[key]["attempts"] + 1 if key in by_key else 1
            by_key[key] = {"key": key, "step": place[1], "node": place[2], **data, "attempts": attempts}
            by_key[key]["startedAt"], started[key] = iso(at), at
        elif key in by_key:
            by_key[key]["seconds"] = round(at - started[key], 6)
            if phase == "done":
                by_key[key] |= {"result": data, "error": None}
            elif data and "message" in data:
                by_key[key]["error"] = _error(phase, data)
        if key in by_key:
            by_key[key]["status"] = _STATUS[phase]
    return list(by_key.values())


def _error(phase: str, data: dict[str, Any]) -> dict[str, Any]:
    return {"code": "outcome_unknown", "message": data["message"]} if phase == "unknown" else data


def conversation(row: ConversationRow, graph: Graph) -> ConversationSummary:
    waiting = graph.by_identity.get(row.waiting or "")
    return {
        "id": row.id,
        "flow": graph.flow_id(row.flow),
        "kind": row.kind,
        "customer": row.customer,
        "waitingOn": waiting.id if waiting else row.waiting,
        "updatedAt": iso(row.updated),
    }


def approval(row: ApprovalRow) -> Approval:
    details = unpack(row.details)
    return {
        "id": ids.show(row.id),
        "runId": ids.show(row.run),
        "flow": row.flow,
        "node": row.node,
        "customer": row.customer,
        "status": row.status,
        "askedAt": iso(ids.time_of(row.id)),
        "expiresAt": iso(row.expires_at) if row.expires_at else None,
        "decidedAt": iso(row.decided_at) if row.decided_at else None,
        "summary": details["summary"],
        "arguments": details["arguments"],
        "by": details["by"],
        "note": details["note"],
    }
