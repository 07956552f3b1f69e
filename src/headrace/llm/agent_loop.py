"""The tool-calling loop: ask the model, run the tools that it calls, and ask again until it answers."""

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
from headrace.llm.compaction import SentHistory
from headrace.llm.models import Models
from headrace.llm.repetition import Repetition
from headrace.security.sealed_tokens import conceal

_NO_POLICY = EffectPolicy()


def models(engine: Backend) -> Models:
    return Models(engine.settings, engine.secrets)


@dataclass(frozen=True)
class BoundTool:
    """A tool that a model can call: its spec, and the function that runs it in this step."""

    spec: ToolSpec
    call: Callable[[str, dict[str, Any]], Awaitable[Any]]
    """Takes a name for the call's effects and the model's arguments. A HeadraceError is reported to the model."""


@dataclass
class AgentLoop:
    """One turn with a model. Every call is an effect, so after a restart the turn continues where it stopped."""

    step: Step
    choice: ModelChoice
    instructions: str = ""
    context: str = ""
    messages: list[Message] = field(default_factory=list)
    """The messages of this turn."""
    tools: Sequence[BoundTool] = ()
    shape: SchemaValidator | None = None
    """The JSON Schema that the answer must match."""
    streams: bool = False
    sends_attachments: bool = True
    policy: EffectPolicy = field(default_factory=lambda: _NO_POLICY)
    """The node's own `timeout` and `retry`."""
    name: str = "model"
    """The prefix of this loop's effect names, which separates it from other loops in the same step."""
    abridge: Callable[[list[Message]], list[Message]] = list
    """Shortens this turn's messages before each request, by removing what the model no longer needs."""
    after_calls: Callable[[], None] = lambda: None
    """Called when all the tool calls of one reply have been answered."""
    is_inside_action: bool = False
    replies: list[Reply] = field(default_factory=list)
    data: Any = None
    """The parsed answer, if JSON was asked for."""
    _results: dict[int, Message] = field(default_factory=dict)
    """The results of the latest reply's tool calls, by index."""
    _traced: int = 0
    _has_streamed: bool = False
    history: SentHistory = field(init=False)

    def __post_init__(self) -> None:
        self.history = SentHistory(self.step)

    async def load_history(self, history: Conversation, ceiling: int, window_size: int | None = None) -> None:
        """Load the earlier turns that are sent with this one."""
        await self.history.load(history, self._model, ceiling, window_size, has_question=bool(self.messages))

    async def run(
        self, max_iterations: int, first_reply: Reply | None = None, *, max_repeats: int | None = None
    ) -> Reply:
        """Loop until the model answers. `first_reply` is a reply that routing has already received."""
        reply = self._receive(first_reply) if first_reply else await self.ask()
        repetition = None
        while True:
            calls = reply["message"].get("toolCalls", [])
            fault = None if calls else self._read_data(reply)
            if not calls and not fault:
                return reply
            repetition = repetition or Repetition(max_repeats or max_iterations)
            if len(self.replies) >= max_iterations or repetition.is_stuck(calls):
                raise self._gave_up(fault, is_repeating=len(self.replies) < max_iterations)
            if calls:
                repetition.observe(calls, await self._call_tools(calls))
            else:
                repetition.observe([], [])
                self.messages.append(
                    {"role": "user", "content": f"That is not usable: {fault}. Reply with JSON only."}
                )
            reply = await self.ask()

    async def ask(self, more_tools: Sequence[ToolSpec] = (), *, must_call_tool: bool = False) -> Reply:
        """Call the model once."""
        specs = [*(tool.spec for tool in self.tools), *more_tools]
        schema = self.shape.schema if self.shape else None
        scrub = self.step.engine.secrets.scrub
        request = Request(
            self.choice,
            (),
            scrub(self.instructions),
            scrub("\n\n".join(filter(None, (self.context, self._earlier_actions)))),
            specs,
            must_call_tool,
            schema,
            self.policy.timeout,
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

    def messages_with_results(self, error: HeadraceError | None) -> list[Message]:
        """This turn's messages, with a result added for each tool call that has none. Empty if no tool was called."""
        asking = [place for place, message in enumerate(self.messages) if message.get("toolCalls")]
        if not asking:
            return []
        last, *later = self.messages[asking[-1] :]
        messages, answered = list(self.messages), {message.get("toolCallId") for message in later}
        for index, call in enumerate(last["toolCalls"]):
            if call["id"] not in answered:
                messages.append(
                    self._results.get(index)
                    or tool_message(call, self._describe_unfinished_call(index, error), is_error=True)
                )
        return messages

    def _describe_unfinished_call(self, index: int, error: HeadraceError | None) -> str:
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
        """An error for an unusable reply.

        It names the reply's record, so that retrying the run asks the model again.
        """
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
        if cached := sum(reply["usage"].get("cached_tokens", 0) for reply in self.replies):
            usage["cached_tokens"] = cached
        return usage

    @property
    def reasoning(self) -> list[str]:
        """What the model thought or did at each iteration."""
        return [" ".join(filter(None, _thoughts(reply))) for reply in self.replies]

    @cached_property
    def _earlier_actions(self) -> str:
        """Lists the actions of failed steps for the model, because a failed step leaves no messages."""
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
        if files := reply.get("leftOutFiles"):
            self.step.note = (self.step.note or {}) | {"leftOutFiles": files}
        return reply

    def _for_trace(self, request: Request) -> dict[str, Any]:
        """The arguments for the trace.

        Only new messages are included, so that traces grow linearly and not quadratically.
        """
        added, self._traced = self.messages[self._traced :], len(self.messages) + 1
        if self.replies:
            return {"messages": added}
        recorded: dict[str, Any] = {
            "instructions": request.instructions,
            "context": request.context,
            "messages": added,
        }
        if (conversation := self.history.conversation) and conversation.turns:
            recorded["past"] = [*conversation.key, 0, conversation.length]
        return {name: value for name, value in recorded.items() if value} | (
            {"tools": [tool.name for tool in request.tools]} if request.tools else {}
        )

    @property
    def _model(self) -> str:
        """The model's name for the trace.

        An unset variable is not an error here: the call reports it, and a scenario does not need it.
        """
        with suppress(HeadraceError):
            return self._expanded_choice().model or ""
        return self.choice.model or self.step.engine.settings.model or ""

    def _expanded_choice(self) -> ModelChoice:
        # A tool may pass a caller's text as the model, so it is not expanded.
        if self.is_inside_action and self.choice.model:
            return self.choice
        return self.step.engine.service(models).for_call(self.choice)

    async def _complete(self, request: Request, _: str) -> Reply:
        try:
            return await self._send_what_fits(request)
        except HeadraceError as error:
            self.reset()
            if not self.policy.retry:
                error.transient = retries.is_retried_by_default(error)
            raise

    async def _send_what_fits(self, request: Request) -> Reply:
        """Send the request. While it overflows the model's context, compact the history and send it again."""
        step, history, choice = self.step, self.history, self._expanded_choice()
        cut, new = history.cut, self.abridge(self.messages)
        on_token = self._stream_token if self.streams and step.is_streamed else None
        while True:
            messages = history.messages(new, cut)
            if not self.sends_attachments:
                messages = [{**message, "attachments": []} for message in messages]
            context, messages = step.engine.secrets.sealer.for_model([request.context, messages])
            request = replace(request, choice=choice, context=context, messages=messages)
            try:
                reply = await step.engine.service(models).complete(request, on_token, step.spend, self.reset)
                break
            except HeadraceError as error:
                if error.code != "context_overflow":
                    raise
                if (shorter := history_window.after_overflow(history.turns, cut, new)) is None:
                    raise
                cut = shorter
                self.reset()
        # A fallback's smaller context must not shorten the history for the model that usually answers.
        history.settle_on(cut, new, choice.model if len(reply.get("tried", ())) < 2 else None)
        step.note_cache_use(reply["usage"].get("cached_tokens", 0), reply.get("saved", 0))
        return cast(Reply, conceal(reply, keeps_copies=True))

    def _stream_token(self, text: str) -> None:
        self._has_streamed = True
        self.step.stream_event("token", text=text)

    def reset(self) -> None:
        """Tell the caller to discard the tokens that were streamed so far."""
        if self._has_streamed:
            self._has_streamed = False
            self.step.stream_event("reset")

    async def _call_tools(self, calls: list[ToolCall]) -> list[Message]:
        results = self._results = {}

        async def answer(index: int) -> None:
            results[index] = await self._call_tool(self._name_of_call(index), calls[index])

        try:
            await gather(self.step, [partial(answer, index) for index in range(len(calls))])
        finally:
            self.messages += [results[index] for index in sorted(results)]
        self.after_calls()
        return self.messages[-len(calls) :]

    def _name_of_call(self, index: int) -> str:
        return f"{self.name}.{len(self.replies)}.tool.{index + 1}"

    async def _call_tool(self, name: str, call: ToolCall) -> Message:
        by_name = {tool.spec.name: tool for tool in self.tools}
        try:
            if call["name"] not in by_name:
                raise HeadraceError(
                    "unknown_tool", f'No tool is named "{call["name"]}".{did_you_mean(call["name"], by_name)}'
                )
            return tool_message(call, await by_name[call["name"]].call(name, arguments_of(call)))
        except HeadraceError as error:
            if error.code in ENDS_THE_STEP:
                raise
            return tool_message(call, error.message, is_error=True)

    def _read_data(self, reply: Reply) -> str | None:
        """Parse the reply into `data`. Returns what is wrong with the reply, or None."""
        if not self.shape and self.choice.response_format == "text":
            return None
        try:
            self.data = from_json(reply["message"]["content"])
        except ValueError:
            return "it is not JSON"
        return self.shape.first_error(self.data) if self.shape else None

    def _gave_up(self, fault: str | None, *, is_repeating: bool) -> HeadraceError:
        count = len(self.replies)
        if fault:
            return self.unusable("model_reply", f"The model's reply is not usable: {fault}.")
        message = f"The model was still calling tools after {count} iterations. Raise the limit, or simplify the task."
        if is_repeating:
            names = ", ".join(dict.fromkeys(call["name"] for call in self.messages[-1]["toolCalls"]))
            message = (
                f"The model kept repeating the same calls ({names}), and was stopped after {count} iterations. "
                'Make the results tell it what to do next. If it has to poll, raise "maxRepeats".'
            )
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
