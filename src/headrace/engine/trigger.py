"""The base of every trigger: it names the session, brings in the user's message, and resumes a wait."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, TypeVar

from headrace.engine import ids
from headrace.engine.effects import Effect
from headrace.engine.incoming import as_message, messages_in
from headrace.engine.step import Emit, Go, Step
from headrace.errors import HeadraceError
from headrace.flow.node import Node
from headrace.flow.schema import EffectPolicy, NodeSettings
from headrace.messages import Message
from headrace.script.scope import Names, WithBody
from headrace.script.templates import Identifier, as_identifier
from headrace.tools.calling import HANDLER_SECONDS, call
from headrace.tools.events import Event, TriggerEvent, TriggerResult
from headrace.values import from_python


class TriggerSettings(NodeSettings):
    session_id: Identifier | None = None
    """Runs with the same id share memory and messages, and take turns. Defaults to the input's `sessionId`."""


S = TypeVar("S", bound=TriggerSettings, covariant=True)


class Trigger(Node[S]):
    category = "Triggers"
    is_trigger = True
    is_unattended: ClassVar[bool] = False
    """Nobody waits for its runs, so an effect of unknown outcome fails them instead of blocking."""

    def body(self, input: Any) -> Any:
        return input["body"] if self.emits_request else input

    def as_input(self, body: Any) -> Any:
        """What it would emit for this body, when it is started by hand."""
        return body

    def session_id(self, input: Any) -> str | None:
        if self.settings.session_id:
            seen = WithBody(input) if self.emits_request else input
            return self.settings.session_id.render(
                Names({self.name: seen, "nodes": {self.name: seen}, "input": seen})
            )
        body = self.body(input)
        if isinstance(body, dict) and body.get("sessionId") is not None:
            return as_identifier(body["sessionId"], "sessionId")
        return None

    def run(self, step: Step) -> Any:
        if step.source:  # Reached by a jump or an edge.
            return step.input
        handlers = step.run.engine.toolbox.handlers
        if handlers and Event.TRIGGER in handlers:
            return self._enter_if_qualified(step, handlers[Event.TRIGGER])
        return self._enter(step, None)

    def _enter(self, step: Step, messages: list[Message] | None) -> Any:
        session = step.run.session
        if messages := messages_in(self.body(step.input)) if messages is None else messages:
            session.append(messages)
        if session.waiting_trigger == self.id and (
            waiting := step.run.graph.nodes.get(session.waiting or "")
        ):
            return Go((waiting,), port="main")
        return step.input

    async def _enter_if_qualified(self, step: Step, handlers: list[Callable[..., Any]]) -> Any:
        async def ask_handlers(_: str) -> dict[str, Any]:
            input, memory = deepcopy((step.input, step.session.memory))
            event = TriggerEvent(
                ids.show(step.run.id), step.session.id, self.name, self.body(input), input, memory
            )
            return await _verdict(handlers, event)

        effect = Effect(
            "handler",
            "trigger",
            None,
            ask_handlers,
            EffectPolicy(),
            only_reads=True,
            default_timeout=HANDLER_SECONDS,
        )
        verdict = await step.effect("qualify", effect)
        if not verdict["qualified"]:
            step.run.is_disqualified = True
            return Emit()
        if verdict["memory"]:
            step.session.remember(verdict["memory"])
        return self._enter(step, verdict["messages"])


AnyTrigger = Trigger[TriggerSettings]


async def _verdict(handlers: list[Callable[..., Any]], event: TriggerEvent) -> dict[str, Any]:
    memory: dict[str, Any] = {}
    messages: list[Message] | None = None
    for handler in handlers:
        try:
            result = await call(handler, event)
        except Exception as error:
            raise HeadraceError(
                "handler_error", f"{handler.__name__} raised {type(error).__name__}: {error}"
            ) from error
        if not isinstance(result, TriggerResult | bool | None):
            raise HeadraceError(
                "handler_error", f"{handler.__name__} must return a TriggerResult, a bool or None."
            )
        result = (
            result if isinstance(result, TriggerResult) else TriggerResult(is_qualified=result is not False)
        )
        if not result.is_qualified:
            return {"qualified": False}
        memory |= from_python(result.memory or {})
        if result.messages is not None:
            messages = [*(messages or ()), *map(as_message, from_python(result.messages))]
    return {"qualified": True, "memory": memory, "messages": messages}
