"""Answers a scenario's effects from its stubs and scripted model answers, without performing them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message, Reply, ToolCall
from headrace.engine.effects import EffectCall, Handler
from headrace.engine.step import Step
from headrace.llm.python_tools import recorded
from headrace.llm.routing import route_name
from headrace.testing.scenario import Answer, Call, Scripted, Stub, Stubs
from headrace.tools.definition import ToolResult

S = TypeVar("S", bound=Scripted)
_DEFAULT_STUBS: Stubs = {"handler": "real", "publish": Stub()}
"""The default for each kind of effect that needs no stub."""
_EMPTY_RESPONSE = {"status": 200, "headers": {}, "body": None}


class StubMiddleware:
    def __init__(self, stubs: Stubs, *, is_live: bool) -> None:
        self.answers: list[Answer] = []
        self.stubs: Stubs = {}
        self.calls: list[dict[str, Any]] = []
        self.model_calls = 0
        self.missing: list[str] = []
        """A message for each effect that the scenario had no stub or answer for."""
        self._is_live = is_live
        self._call_ids = 0
        self.add([], stubs)

    def add(self, answers: Sequence[Answer], stubs: Stubs) -> None:
        self.answers += [] if self._is_live else answers
        self.stubs |= {name: [*stub] if isinstance(stub, list) else stub for name, stub in stubs.items()}

    async def perform(self, call_next: Handler, call: EffectCall) -> Any:
        step, effect = call.step, call.effect
        if effect.kind == "model":
            self.model_calls += 1
            if self._is_live:
                return await call_next(call)
            return self._reply(
                self._take(
                    self.answers, step, f'"{step.node.name}" asks the model, and "model" has no answer left.'
                )
            )
        name = effect.name.rpartition("/")[2]
        if effect.kind != "handler":
            self.calls.append({"call": name, "arguments": effect.arguments})
        stub = self.stubs.get(name, _DEFAULT_STUBS.get(effect.kind, []))
        if isinstance(stub, str):
            return await call_next(call)
        message = (
            f'"{name}" is called, and has no stub left. Give it one, or write "{name}: real" under stubs.'
        )
        taken = self._take([stub] if isinstance(stub, Stub) else stub, step, message)
        if effect.kind == "request" and isinstance(taken.result, dict | None):
            return _EMPTY_RESPONSE | (taken.result or {})
        return recorded(ToolResult(taken.result, taken.memory))

    def _take(self, script: list[S], step: Step, message: str) -> S:
        fitting = (
            each
            for each in script
            if each.node in (None, step.node.name) and each.branch in (None, step.branch_key)
        )
        if (taken := next(fitting, None)) is None:
            self.missing.append(message)
            raise HeadraceError("unavailable", message)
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
