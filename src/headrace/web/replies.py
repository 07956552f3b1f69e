"""Answers a caller with the result of its run: at once, as a stream, or later at `/results/{ticket}`."""

import hmac
import logging
from collections import Counter
from collections.abc import Collection
from contextlib import aclosing
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.engine import ids
from headrace.engine.backend import Backend
from headrace.engine.log import Result, StoredRun, response_of
from headrace.engine.result_waiters import is_stored
from headrace.flow.graph import Graph
from headrace.store.rows import UNFINISHED
from headrace.web.events import EventStream
from headrace.web.request import Request
from headrace.web.routes import HttpTrigger
from headrace.web.signatures import is_same
from headrace.web.visibility import Visibility
from headrace.web.visible_text import VisibleText

log = logging.getLogger("headrace")
_STATUS_OF_PUBLIC_ERRORS = {"bad_request": 400, "budget_exceeded": 429}
_PENDING = "An earlier request for the same is with staff, so this one was not started."
_FAILED = "The request could not be completed. If you report this, please quote the runId."


class Replies:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine

    def send(self, request: Request, is_early: bool, outcome: Result | HeadraceError) -> None:
        """Answer the request. With `is_early`, the status is 202, however far the run has got."""
        if isinstance(outcome, HeadraceError):
            request.refuse(outcome)
        elif (reply := outcome.reply) and not is_early:
            request.respond(reply.status, *self._engine.secrets.sealer.open_reply(reply.headers, reply.body))
        elif outcome.replies and outcome.status != "failed" and not _is_all_shown(outcome):
            self._engine.background(self._send_what_is_visible(request, is_early, outcome))
        else:
            self._send_summary(request, is_early, outcome, ())

    async def poll(self, request: Request) -> None:
        ticket = request.path.rpartition("/")[2]
        run_id = ticket.partition("-")[0]
        if not is_same(ticket, self._ticket(run_id)):
            raise HeadraceError("not_found", "There is no such result.")
        self.send(request, False, await self._engine.result(ids.read(run_id), is_stored))

    async def stream(
        self, request: Request, graph: Graph, visibility: Visibility, events: EventStream
    ) -> EventStream:
        """The events that the caller may see."""
        visible, said = VisibleText(graph, visibility), Counter[str]()
        async with aclosing(events):
            async for event in events:
                if event["type"] == "accepted":
                    yield {"type": "accepted", "runId": event["runId"], "sessionId": event["sessionId"]}
                elif event["type"] == "done":
                    for last in self._last_events(request, event["run"], said):
                        yield last
                elif shown := visible.filter(event):
                    said.update([shown["text"]] if shown["type"] == "message" else [])
                    yield shown

    def _last_events(self, request: Request, result: Result, said: Counter[str]) -> list[dict[str, Any]]:
        status, summary = self._summary(request, result, False, said)
        if result.reply:
            _, body = self._engine.secrets.sealer.open_reply(result.reply.headers, result.reply.body)
            return [{"type": "done", **summary, "reply": to_text(body)}]
        if status >= 400:
            return [{"type": "error", **summary}]
        held_back = (Counter(result.replies) - said).elements() if _is_all_shown(result) else ()
        return [*({"type": "message", "text": text} for text in held_back), {"type": "done", **summary}]

    async def _send_what_is_visible(self, request: Request, is_early: bool, result: Result) -> None:
        """Send only the messages of visible nodes.

        A result does not say which node sent each, so this reads the run's log.
        """
        visible: list[Any] = []
        try:
            stored = await StoredRun.load(self._engine.store, result.number)
            nodes = (await self._engine.versions.graph(stored.row.version)).nodes
            if isinstance(trigger := nodes.get(stored.entries[0].node), HttpTrigger):
                for entry, output in zip(stored.entries, stored.values, strict=True):
                    text = output.get("response") if isinstance(output, dict) else None
                    if text in result.replies and trigger.visibility.shows(nodes[entry.node]):
                        visible.append(text)
        except HeadraceError:
            pass  # Storage is down. The run was accepted, so its caller must still get the 202.
        finally:
            self._send_summary(request, is_early, result, visible)

    def _send_summary(
        self, request: Request, is_early: bool, result: Result, visible: Collection[str]
    ) -> None:
        try:
            request.respond_json(*self._summary(request, result, is_early, visible))
        except ValueError as error:
            # Otherwise the error would propagate into the commit, and the caller would get no response.
            log.error("The answer of run %s could not be sent. %s", result.id, error)
            request.respond_json(500, {"error": "The answer is not valid text.", "runId": result.id})

    def _summary(
        self, request: Request, result: Result, is_early: bool, visible: Collection[str]
    ) -> tuple[int, dict[str, Any]]:
        said = (
            result.replies if _is_all_shown(result) else [text for text in result.replies if text in visible]
        )
        summary = {
            "runId": result.id,
            "sessionId": result.session_id,
            "status": result.status,
            "response": response_of(said),
        }
        if is_early or result.status in UNFINISHED:
            status = 200 if result.status == "confirmation" and not is_early else 202
            return status, summary | {"resultUrl": f"{request.base_url}/results/{self._ticket(result.id)}"}
        if result.status != "failed" or result.error is None or result.reply:
            return 200, summary
        if result.error["code"] == "outcome_pending":
            return 409, {"error": _PENDING, "runId": result.id}
        if public_status := _STATUS_OF_PUBLIC_ERRORS.get(result.error["code"]):
            return public_status, {"error": result.error["message"], "runId": result.id}
        return 500, {"error": _FAILED, "runId": result.id}

    def _ticket(self, run_id: str) -> str:
        return f"{run_id}-{hmac.digest(self._engine.ticket_key, run_id.encode(), 'sha256').hex()[:32]}"


def _is_all_shown(result: Result) -> bool:
    """Whether all of the run's messages form its reply.

    That is so if it completed or waits for the user, and has no explicit reply.
    """
    return result.reply is None and result.status in ("completed", "waiting", "confirmation")
