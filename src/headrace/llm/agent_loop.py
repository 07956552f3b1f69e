"""The one tool-calling loop: ask the model, run what it calls, and ask again until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.messages import Message, ModelChoice, Reply, Request, ToolCall, ToolSpec, Usage
from headrace.common.values import from_json, to_text
from headrace.config.policies import EffectPolicy
from headrace.config.value_schemas import SchemaValidator
from headrace.engine.backend import Backend
from headrace.engine.branches import gather
from headrace.engine.conversation import Conversation
from headrace.engine.effects import ENDS_THE_STEP, Effect, RecordedError
from headrace.engine.repeats import orphaned_actions
from headrace.engine.step import Step
from headrace.llm import history_window, retries
from headrace.llm.input_limits import message_limit
from headrace.llm.models import Models
from headrace.security.sealed_tokens import conceal

_NO_POLICY = EffectPolicy()
_DO_NOT_FIT = "do not fit the model's context"


def models(engine: Backend) -> Models:
    return Models(engine.settings, engine.secrets)


@dataclass(frozen=True)
class BoundTool:
    """A tool as a model is offered it."""

    spec: ToolSpec
    call: Callable[[str, dict[str, Any]], Awaitable[Any]]
    """Takes a name for its effects and the model's arguments. A HeadraceError goes back to the model."""


@dataclass
class AgentLoop:
    """One turn with a model. Every call is an effect, so after a restart the turn goes on where it was."""

    step: Step
    choice: ModelChoice
    instructions: str = ""
    context: str = ""
    past: Conversation | None = None
    messages: list[Message] = field(default_factory=list)
    """Those of this turn."""
    offers: Sequence[BoundTool] = ()
    shape: SchemaValidator | None = None
    """What the answer must be, as JSON."""
    streams: bool = False
    sends_attachments: bool = True
    needs_attachments: bool = True
    policy: EffectPolicy = field(default_factory=lambda: _NO_POLICY)
    """The node's own `timeout` and `retry`."""
    name: str = "model"
    """Tells it from other dialogues of the same step."""
    abridge: Callable[[list[Message]], list[Message]] = list
    """Leaves out of a request what this turn's earlier messages no longer need to say."""
    after_calls: Callable[[], None] = lambda: None
    """Called when all the tool calls of one reply have been answered."""
    is_inside_action: bool = False
    replies: list[Reply] = field(default_factory=list)
    data: Any = None
    """The answer parsed, if JSON was asked for."""
    _results: dict[int, Message] = field(default_factory=dict)
    """Of the latest reply's tool calls, by their place in it."""
    _traced: int = 0
    _oldest_turn: int = 0
    """The first turn of the past that the author asked to send."""
    _first_turn: int = 0
    """The first that is sent."""
    _has_streamed: bool = False

    async def load_past(self, past: Conversation, ceiling: int, window_size: int | None = None) -> None:
        """Load the turns that are sent before this one. Those that were left out before are not read again."""
        self.past = past
        self._oldest_turn = max(past.length - window_size, 0) if window_size else 0
        # The start is remembered for each ceiling, so raising the ceiling brings older turns back.
        limit = f"{ceiling} characters"
        first = max(self._oldest_turn, *(past.first_fitting.get(name, 0) for name in (limit, self._model)))
        if len(past.turns) < past.length - first:
            await past.load_turns(last=past.length - first)
        within = history_window.first_within(past.turns, first, ceiling, message_limit(self.step))
        if not self.messages and (question := history_window.latest_question(past.turns)) is not None:
            within = min(within, question)
        if within > first:
            past.first_fitting[limit] = first = within
            past.save()
        if first == past.first_fitting.get(limit):
            self._start_at(first, f"are past the maxHistoryLength of {ceiling:,} characters")
        else:
            self._start_at(first, _DO_NOT_FIT)

    async def run(self, max_iterations: int, first_reply: Reply | None = None) -> Reply:
        """Go on until the model answers. `first_reply` is one that was had already, while routing."""
        reply = self._receive(first_reply) if first_reply else await self.ask()
        while True:
            calls = reply["message"].get("toolCalls")
            fault = None if calls else self._read_data(reply)
            if not calls and not fault:
                return reply
            if len(self.replies) >= max_iterations:
                raise self._gave_up(fault)
            if calls:
                await self._call_tools(calls)
            else:
                self.messages.append(
                    {"role": "user", "content": f"That is not usable: {fault}. Reply with JSON only."}
                )
            reply = await self.ask()

    async def ask(self, more_tools: Sequence[ToolSpec] = (), *, must_call_tool: bool = False) -> Reply:
        """One model call."""
        tools = [*(offer.spec for offer in self.offers), *more_tools]
        schema = self.shape.schema if self.shape else None
        scrub = self.step.engine.secrets.scrub
        request = Request(
            self.choice,
            (),
            scrub(self.instructions),
            scrub("\n\n".join(filter(None, (self.context, self._earlier_actions)))),
            tools,
            must_call_tool,
            schema,
            self.policy.timeout,
            self.needs_attachments,
        )
        retry = self.policy.retry
        effect = Effect(
            "model",
            self._model,
            self._for_trace(request),
            partial(self._complete, request),
            EffectPolicy.model_construct(retry=retry) if retry else retries.DEFAULT_POLICY,
            only_reads=True,
            is_inside_action=self.is_inside_action,
            destination=f"provider {self._model.partition(':')[0]}",
        )
        return self._receive(await self.step.effect(f"{self.name}.{len(self.replies) + 1}", effect))

    def closed(self, error: HeadraceError | None) -> list[Message]:
        """The turn so far, with an outcome for each tool call that has none. Empty if no tool was called."""
        asking = [place for place, message in enumerate(self.messages) if message.get("toolCalls")]
        if not asking:
            return []
        last, *later = self.messages[asking[-1] :]
        messages, answered = list(self.messages), {message.get("toolCallId") for message in later}
        for index, call in enumerate(last["toolCalls"]):
            if call["id"] not in answered:
                messages.append(
                    self._results.get(index)
                    or tool_message(call, self._state_of(index, error), is_error=True)
                )
        return messages

    def _state_of(self, index: int, error: HeadraceError | None) -> str:
        name = self._name_of_call(index)
        records = (self.step.recorded(name), *self.step.records_under(f"{name}/"))
        if any(record and record.phase == "unknown" for record in records):
            return "It is not known whether this happened. Staff will find out. Do not try it again."
        if error is None and not self.step.waits_for_operator:
            return "This is under way, and goes on by itself. Do not start it again."
        if error is None:
            return "This waits for staff to approve it, and goes on by itself if they do. Do not ask for it again."
        return "Cancelled." if error.code == "stopped" else f"Failed: {error.message}"

    def unusable(self, code: str, message: str) -> HeadraceError:
        """An error that blames the latest reply, so that retrying the run asks the model again."""
        return RecordedError(
            {"code": code, "message": message}, (self.step.key(f"{self.name}.{len(self.replies)}"),)
        )

    @property
    def usage(self) -> Usage:
        prompt = sum(reply["usage"]["prompt_tokens"] for reply in self.replies)
        completion = sum(reply["usage"]["completion_tokens"] for reply in self.replies)
        usage = Usage(prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion)
        if any(reply["usage"].get("estimated") for reply in self.replies):
            usage["estimated"] = True
        return usage

    @property
    def reasoning(self) -> list[str]:
        """What the model thought or did at each iteration."""
        return [" ".join(filter(None, _thoughts(reply))) for reply in self.replies]

    @cached_property
    def _earlier_actions(self) -> str:
        """A step that failed has left no messages, and a model that takes over must know what it did."""
        lines = [
            f"{action['name']}({to_text(action['arguments']):.2000}): "
            + (
                f"done, with the result {to_text(outcome.data):.2000}"
                if outcome.phase == "done"
                else "may have happened"
            )
            for action, outcome in orphaned_actions(self.step)
        ]
        return "\n".join(["Actions taken earlier in this run. Do not repeat them:", *lines]) if lines else ""

    def _receive(self, reply: Reply) -> Reply:
        self.replies.append(reply)
        self.messages.append(reply["message"])
        return reply

    def _for_trace(self, request: Request) -> dict[str, Any]:
        """Only what no earlier call has recorded, so that traces grow with the conversation and not its square."""
        added, self._traced = self.messages[self._traced :], len(self.messages) + 1
        if self.replies:
            return {"messages": added}
        recorded: dict[str, Any] = {
            "instructions": request.instructions,
            "context": request.context,
            "messages": added,
        }
        if self.past and self.past.turns:
            recorded["past"] = [*self.past.key, self._oldest_turn, self.past.length]
        return {name: value for name, value in recorded.items() if value} | (
            {"tools": [tool.name for tool in request.tools]} if request.tools else {}
        )

    @property
    def _model(self) -> str:
        """For the trace. If a variable in it is not set, the call says so, and a scenario test needs none."""
        with suppress(HeadraceError):
            return self._expanded_model()
        return self.choice.model or self.step.engine.settings.model or ""

    def _expanded_model(self) -> str:
        if self.is_inside_action and self.choice.model:  # A tool's code may pass on a caller's text.
            return self.choice.model
        return self.step.engine.service(models).expand(self.choice.model)

    def _start_at(self, first: int, reason: str) -> None:
        self._first_turn = first
        if left_out := first - self._oldest_turn:
            note = {"leftOutTurns": left_out, "note": f"The oldest turns {reason}, and were not sent."}
            self.step.note = (self.step.note or {}) | note

    async def _complete(self, request: Request, _: str) -> Reply:
        try:
            return await self._send_what_fits(request)
        except HeadraceError as error:
            self.reset()
            if not self.policy.retry:
                error.transient = retries.is_retried_by_default(error)
            raise

    async def _send_what_fits(self, request: Request) -> Reply:
        """Leaves out more and more of the past, until the rest fits the model's context."""
        step, past, model = self.step, self.past, self._expanded_model()
        turns, first = past.turns if past else {}, self._first_turn
        has_question = bool(self.messages) and self.messages[0]["role"] == "user"
        on_token = self._tell_token if self.streams and step.is_streamed else None
        while True:
            messages = history_window.request_messages(turns, first, self.abridge(self.messages))
            if not self.sends_attachments:
                messages = [{**message, "attachments": []} for message in messages]
            context, messages = step.engine.secrets.sealer.for_model([request.context, messages])
            request = replace(
                request, choice=replace(self.choice, model=model), context=context, messages=messages
            )
            try:
                reply = await step.engine.service(models).complete(request, on_token, step.spend, self.reset)
                break
            except HeadraceError as error:
                later = history_window.next_first(turns, first, has_question)
                if error.code != "context_overflow" or later is None:
                    raise
                first = later
        if past and first > self._first_turn:
            past.first_fitting[model] = first
            self._start_at(first, _DO_NOT_FIT)
        return cast(Reply, conceal(reply, keeps_copies=True))

    def _tell_token(self, text: str) -> None:
        self._has_streamed = True
        self.step.tell("token", text=text)

    def reset(self) -> None:
        """Tell the caller that the tokens so far are void."""
        if self._has_streamed:
            self._has_streamed = False
            self.step.tell("reset")

    async def _call_tools(self, calls: list[ToolCall]) -> None:
        results = self._results = {}

        async def answer(index: int) -> None:
            results[index] = await self._call_tool(self._name_of_call(index), calls[index])

        try:
            await gather(self.step, [partial(answer, index) for index in range(len(calls))])
        finally:
            self.messages += [results[index] for index in sorted(results)]
        self.after_calls()

    def _name_of_call(self, index: int) -> str:
        return f"{self.name}.{len(self.replies)}.tool.{index + 1}"

    async def _call_tool(self, name: str, call: ToolCall) -> Message:
        offers = {offer.spec.name: offer for offer in self.offers}
        try:
            if call["name"] not in offers:
                raise HeadraceError(
                    "unknown_tool", f'No tool is named "{call["name"]}".{did_you_mean(call["name"], offers)}'
                )
            return tool_message(call, await offers[call["name"]].call(name, arguments_of(call)))
        except HeadraceError as error:
            if error.code in ENDS_THE_STEP:
                raise
            return tool_message(call, error.message, is_error=True)

    def _read_data(self, reply: Reply) -> str | None:
        """Set `data`, or say what is wrong with the reply."""
        if not self.shape and self.choice.response_format == "text":
            return None
        try:
            self.data = from_json(reply["message"]["content"])
        except ValueError:
            return "it is not JSON"
        return self.shape.first_error(self.data) if self.shape else None

    def _gave_up(self, fault: str | None) -> HeadraceError:
        count = len(self.replies)
        if fault:
            return self.unusable("model_reply", f"The model's reply is not usable: {fault}.")
        message = f"The model was still calling tools after {count} iterations. Raise the limit, or simplify the task."
        return HeadraceError("max_iterations", message, iterations=count, reasoning=self.reasoning)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    if isinstance(call["arguments"], str):
        raise HeadraceError("bad_arguments", "The arguments are not a complete JSON object.")
    return call["arguments"]


def tool_message(call: ToolCall, result: Any, *, is_error: bool = False) -> Message:
    message: Message = {
        "role": "tool",
        "toolCallId": call["id"],
        "name": call["name"],
        "content": to_text(result),
    }
    return {**message, "isError": True} if is_error else message


def _thoughts(reply: Reply) -> list[str | None]:
    message = reply["message"]
    if calls := message.get("toolCalls"):
        return [
            reply.get("thinking"),
            message["content"],
            *(f"Call {c['name']}({to_text(c['arguments'])})." for c in calls),
        ]
    return [reply.get("thinking") or "Answer."]
