"""The base of every trigger: it names the session, brings in the user's message, and resumes a wait."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message
from headrace.common.values import from_python, to_text
from headrace.config.channels import Notices
from headrace.config.policies import EffectPolicy
from headrace.engine import confirmations, ids
from headrace.engine.chats import Chat
from headrace.engine.conversation import Offer
from headrace.engine.effects import Effect
from headrace.engine.incoming import as_message, has_message, messages_in
from headrace.engine.step import Emit, Go, Step
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import NodeSettings
from headrace.script.scope import CUSTOMER, Names, WithBody
from headrace.script.templates import Identifier, as_identifier
from headrace.security.secrets import Secrets
from headrace.tools.calling import HANDLER_SECONDS, call
from headrace.tools.events import Event, TriggerEvent, TriggerResult


class TriggerSettings(NodeSettings):
    session_id: Identifier | None = None
    """Runs with the same id share memory and messages, and take turns. Defaults to the input's `sessionId`."""
    customer: Identifier | None = None
    """Whom the run is for. Only they can reach their sessions and histories. Defaults to a JWT's `sub`."""


class Address(NamedTuple):
    """The session, history and customer of a run, as far as its input shows them."""

    session: str | None
    history: str | None
    verified_customer: str | None
    named_customer: str | None = None
    """The session's or the history's id, which stands for the customer if none is verified."""

    @property
    def customer(self) -> str | None:
        return self.verified_customer or self.named_customer


S = TypeVar("S", bound=TriggerSettings, covariant=True)
_NO_ADDRESS = Address(None, None, None)
_DEFAULT_NOTICES = Notices.model_construct()


class Trigger(Node[S]):
    category = "Triggers"
    is_trigger = True
    is_manual: ClassVar[bool] = False
    """The trigger starts a run only on request, so a call to its flow begins here."""
    is_unattended: ClassVar[bool] = False
    """Nobody waits for its runs, so an effect of unknown outcome ends them instead of blocking their session."""
    has_own_input: ClassVar[bool] = False
    """The flow itself makes the trigger's input, which may therefore hold sealed tokens."""
    is_chat: ClassVar[bool] = False
    """Its user gets only what is sent to them, so they are given a notice where the flow says nothing."""
    is_authenticated = False
    """Its callers must prove who they are."""

    @property
    def notices(self) -> Notices:
        return _DEFAULT_NOTICES

    def chat_of(self, input: Any, customer: str | None) -> Chat | None:
        """Where the messages of a run with this first input go, if it came from a channel."""
        return None

    def pressed_message(self, input: Any) -> int | None:
        """The id of the message whose button gave this first input."""
        return None

    def has_buttons(self, engine: Any, chat: Chat | None, choices: Sequence[str]) -> bool:
        """Whether its user can be shown these choices as buttons."""
        return False

    def scrub(self, secrets: Secrets, input: Any) -> Any:
        return secrets.scrub(input) if self.has_own_input else secrets.scrub_input(input)

    def body(self, input: Any) -> Any:
        return input["body"] if self.emits_request else input

    def request(self, input: Any) -> Any:
        """The part of the input that must be the same when an idempotency key is used again."""
        return (input["body"], input["query"]) if self.emits_request else input

    def as_input(self, body: Any) -> Any:
        """The input for this body, when the trigger is started from the API or the command line."""
        return body

    def sender(self, input: Any) -> str | None:
        """The key by which calls are queued fairly if the run has no customer, such as a device."""
        return None

    def about_customer(self, input: Any) -> dict[str, Any]:
        """What the input tells of the customer besides their id: their `name` and `channel`."""
        return {"name": input["auth"].get("name")} if self.emits_request and input["auth"] else {}

    def address(self, input: Any, session: str | None = None, customer: str | None = None) -> Address:
        """Find a run's address. A session or customer that is passed in overrides what the input says."""
        session = session or self.session_id(input)
        customer = customer or self.verified_customer(input)
        if not (session or customer or self.memory):
            return _NO_ADDRESS
        history = None
        with suppress(HeadraceError):  # The history's id may depend on a later node.
            if self.memory:
                history = self.memory.history_id(
                    self.names(input, customer), self.default_history(session, customer)
                )
        # A signed-in caller may put any sessionId in the body, so the history that the flow names goes first.
        prefers_history = history and self.emits_request and input["auth"] and not self.settings.session_id
        return Address(session, history, customer, history if prefers_history else session or history)

    @property
    def is_open(self) -> bool:
        """Whether anyone may call the trigger, and it does not identify a customer."""
        return self.emits_request and not self.is_authenticated and not self.settings.customer

    @property
    def tells_callers_apart(self) -> bool:
        return bool(self.settings.session_id or self.settings.customer)

    def default_history(self, session: str | None, customer: str | None) -> str | None:
        """The history id for a memory node that names none.

        Outside callers must never share one by accident.
        """
        return session or customer or (None if self.emits_request else "default")

    def session_id(self, input: Any) -> str | None:
        if template := self.settings.session_id:
            return template.render(self.names(input, self.verified_customer(input)))
        body = self.body(input)
        if isinstance(body, dict) and body.get("sessionId") is not None:
            return as_identifier(body["sessionId"], "sessionId")
        return None

    def verified_customer(self, input: Any) -> str | None:
        if self.settings.customer:
            return self.settings.customer.render(self.names(input, None))
        if self.emits_request and input["auth"] and input["auth"].get("sub") is not None:
            return as_identifier(input["auth"]["sub"], "sub")
        return None

    def names(self, input: Any, customer: str | None = None) -> Names:
        """What a template sees before there is a run."""
        seen = WithBody(input) if self.emits_request else input
        known = {CUSTOMER: {"id": customer}} if customer else {}
        return Names({**known, self.name: seen, "nodes": {self.name: seen}, "input": seen})

    @cached_property
    def memory(self) -> AnyNode | None:
        """The memory node of the nearest agent that this trigger's runs can reach."""
        seen, frontier = {self.id}, deque[AnyNode]([self])
        while frontier:
            node = frontier.popleft()
            if memories := [each for each in node.attached.get("memory", ()) if each.keeps_history]:
                return memories[0]
            frontier += [target for target in node.targets if target.id not in seen]
            seen.update(target.id for target in node.targets)
        return None

    @cached_property
    def may_answer(self) -> bool:
        """Whether its runs can reach a node that speaks to the user."""
        return any(node.converses or node.sends_messages for node in reach([self], lambda each: each.targets))

    def run(self, step: Step) -> Any:
        if step.source and step.source_entry.kind != "input":  # Reached by a jump or an edge.
            return step.input
        run, toolbox = step.run, step.run.engine.toolbox
        if step.is_under_way and confirmations.has_answered(step):  # A newer offer is not this message's.
            return confirmations.take_answer(step)
        if offer := run.session.offer:
            self._take_choice(step, offer)
        # An offer may be a question that was asked before a deploy removed the last `confirm`.
        if (toolbox.handlers and Event.TRIGGER in toolbox.handlers) or (
            offer or toolbox.asks_for_confirmations or run.graph.asks_for_confirmations
        ):
            return self._enter_later(step, toolbox.handlers.get(Event.TRIGGER))
        return self._enter(step, None)

    def _take_choice(self, step: Step, offer: Offer) -> None:
        """A message closes the offer. If it names a choice, the choice's own words become the message."""
        body = self.body(step.input)
        if not has_message(body):
            return
        step.session.offer = None
        step.session.save()
        if choice := offer.picked_by(body if isinstance(body, str) else to_text(body["message"])):
            body = choice if isinstance(body, str) else body | {"message": choice}
            step.replace_input(step.input | {"body": body} if self.emits_request else body)

    def _enter(self, step: Step, messages: list[Message] | None) -> Any:
        session = step.run.session
        if messages := messages_in(self.body(step.input)) if messages is None else messages:
            session.append(messages)
        if session.waiting_trigger == self.identity and (
            waiting := step.run.graph.by_identity.get(session.waiting or "")
        ):
            return Go((waiting,), port="main")
        return step.input

    async def _enter_later(self, step: Step, handlers: list[Callable[..., Any]] | None) -> Any:
        verdict: dict[str, Any] = await self._qualify(step, handlers) if handlers else {"qualified": True}
        if not verdict["qualified"]:
            step.run.is_disqualified = True
            return Emit()
        if answered := await confirmations.take_answer(step):
            return answered
        if verdict.get("memory"):
            step.session.remember(verdict["memory"])
        return self._enter(step, verdict.get("messages"))

    async def _qualify(self, step: Step, handlers: list[Callable[..., Any]]) -> dict[str, Any]:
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
            runs_project_code=True,
        )
        verdict: dict[str, Any] = await step.effect("qualify", effect)
        return verdict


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
