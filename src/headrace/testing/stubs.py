"""Answers a scenario's effects from its stubs and scripted model answers, without performing them."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, TypeVar

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message, Reply, ToolCall
from headrace.engine.effects import EffectCall, Handler
from headrace.llm.python_tools import recorded
from headrace.llm.routing import route_name
from headrace.testing.differences import compare
from headrace.testing.observer import Observer
from headrace.testing.scenario import Answer, Call, Scripted, Stub, Stubs
from headrace.tools.definition import ToolResult

S = TypeVar("S", bound=Scripted)
_DEFAULT_STUBS: Stubs = {"handler": "real", "publish": Stub(), "message": "real", "knowledge": "real"}
"""The default for each kind of effect that needs no stub."""
_DEFAULT_LIVE_STUBS: Stubs = {**_DEFAULT_STUBS, "listing": "real"}
_EMPTY_RESPONSE = {"status": 200, "headers": {}, "body": None}


class StubMiddleware:
    def __init__(self, observer: Observer, stubs: Stubs, *, is_live: bool) -> None:
        self.answers: list[Answer] = []
        self.stubs: Stubs = {}
        self.fallback: Stub | None = None
        """What a call without a stub gets. By default it fails."""
        self._observer = observer
        self._is_live = is_live
        self._defaults = _DEFAULT_LIVE_STUBS if is_live else _DEFAULT_STUBS
        self._salt = os.urandom(16)
        self._call_ids = 0
        self.add([], stubs)

    def add(self, answers: Sequence[Answer], stubs: Stubs) -> None:
        self.answers += [] if self._is_live else answers
        self.stubs |= {name: [*stub] if isinstance(stub, list) else stub for name, stub in stubs.items()}

    async def perform(self, call_next: Handler, call: EffectCall) -> Any:
        turn, effect = self._observer.turn, call.effect
        if effect.kind == "model":
            turn.model_calls += 1
            if self._is_live:
                return await call_next(call)
            message = f'"{call.step.node.name}" asks the model, and "model" has no answer left.'
            return self._reply(self._take(self.answers, call, message))
        made = {"call": effect.name.rpartition("/")[2], "arguments": effect.arguments}
        outcome = dict(made)
        if effect.kind != "handler":
            turn.calls.append(made)
            turn.results.append(outcome)
        try:
            outcome["result"] = await self._act(call_next, call, made["call"])
        except HeadraceError as error:
            outcome["error"] = error.message
            raise
        return outcome["result"]

    async def _act(self, call_next: Handler, call: EffectCall, name: str) -> Any:
        stub = self.stubs.get(name, self._defaults.get(call.effect.kind, []))
        if isinstance(stub, str):
            # The key comes from the `onceKey`. Unchanged, it would use up the real one at the receiver.
            salted = hashlib.blake2b(call.idempotency_key.encode(), digest_size=16, salt=self._salt)
            call.idempotency_key = salted.hexdigest()
            return await call_next(call)
        message = (
            f'"{name}" is called, and has no stub left. Give it one, or write "{name}: real" under stubs.'
        )
        taken = self._take([stub] if isinstance(stub, Stub) else stub, call, message, self.fallback)
        if call.effect.kind == "request" and isinstance(taken.result, dict | None):
            return _EMPTY_RESPONSE | (taken.result or {})
        return recorded(ToolResult(taken.result, taken.memory))

    def _take(self, script: list[S], call: EffectCall, message: str, fallback: S | None = None) -> S:
        if (taken := next((each for each in script if _fits(each, call)), None)) is None:
            self._observer.turn.unscripted.append(message)
            if fallback:
                return fallback
            raise HeadraceError("unavailable", message)
        if not (isinstance(taken, Stub) and taken.when):
            script.remove(taken)
        if taken.error is not None:
            is_cut_off = isinstance(taken, Stub) and taken.cut_off
            raise HeadraceError(taken.code or "scripted", taken.error, cut_off=is_cut_off, **taken.details)
        return taken

    def _reply(self, answer: Answer) -> Reply:
        name = answer.call or (
            answer.route and ("none" if answer.route == "none" else route_name(answer.route))
        )
        calls = [*answer.calls, *([Call(call=name, arguments=answer.arguments)] if name else [])]
        message: Message = {"role": "assistant", "content": answer.text}
        if calls:
            message["toolCalls"] = [self._tool_call(call) for call in calls]
        return {
            "message": message,
            "model": "scripted",
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
            "stop_reason": "tool_use" if calls else "end_turn",
        }

    def _tool_call(self, call: Call) -> ToolCall:
        self._call_ids += 1
        return {"id": f"call_{self._call_ids}", "name": call.call, "arguments": call.arguments or {}}


def _fits(scripted: Scripted, call: EffectCall) -> bool:
    if (
        isinstance(scripted, Stub)
        and scripted.when
        and any(compare(scripted.when, call.effect.arguments, ()))
    ):
        return False
    return scripted.node in (None, call.step.node.name) and scripted.branch in (None, call.step.branch_key)
