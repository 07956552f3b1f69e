"""What goes to a model and what comes back, in one form for every provider.

Messages and replies are plain values, because they are stored and flows read them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic can describe only this one.


class Attachment(TypedDict):
    """An image or document: either `url`, or `data` with its `mediaType`."""

    url: NotRequired[str]
    data: NotRequired[bytes]
    mediaType: NotRequired[str]
    filename: NotRequired[str]


class ToolCall(TypedDict):
    id: str
    name: str
    arguments: dict[str, Any] | str
    """Text if the model wrote something that is not a whole JSON object. Such a call never runs."""


class Message(TypedDict):
    role: Literal["user", "assistant", "tool", "system"]
    content: str
    attachments: NotRequired[list[Attachment]]
    toolCalls: NotRequired[list[ToolCall]]
    toolCallId: NotRequired[str]
    name: NotRequired[str]
    """In a tool's result, the name of the tool."""
    isError: NotRequired[bool]
    native: NotRequired[dict[str, Any]]
    """Data that is sent back only to the model that wrote this message, such as thought signatures."""


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cached_tokens: NotRequired[int]
    """The part of `prompt_tokens` that the provider read from its cache."""
    cache_write_tokens: NotRequired[int]
    """The part of `prompt_tokens` that the provider wrote to its cache."""
    estimated: NotRequired[bool]
    """The provider gave no count, or no final one, so this one comes from the length of the text."""


OnToken = Callable[[str], None]
OnSpend = Callable[[int, float | None], None]
"""Takes the tokens that a call used, and their cost if it is known."""


class ModelTry(TypedDict):
    """What became of one model of a fallback list."""

    model: str
    resting: NotRequired[bool]
    """It failed a short while ago, and was not asked."""
    seconds: NotRequired[float]
    deadline: NotRequired[float]
    """The seconds that it had for its reply, or for each part of a streamed one."""
    tokens: NotRequired[int]
    cost: NotRequired[float]
    error: NotRequired[str]


class Reply(TypedDict):
    message: Message
    model: str
    usage: Usage
    stop_reason: Literal["end_turn", "tool_use", "max_tokens", "content_filter"]
    """`max_tokens` and `content_filter` appear only if the author set that limit or filter.

    Any other truncated reply is an error.
    """
    cost: NotRequired[float]
    """In US dollars, if the model's price is known."""
    saved: NotRequired[float]
    """The dollars that the prompt cache saved. Negative if the call wrote more to it than it read."""
    thinking: NotRequired[str]
    tried: NotRequired[list[ModelTry]]
    """With a fallback list, each model up to the one that answered."""
    leftOutFiles: NotRequired[list[str]]
    """For each attachment that the model got only a note about, the reason."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class ModelChoice:
    """A model and how to call it. None means that the author did not say, and a fitting default applies."""

    model: str | None = None
    """`provider:model`, a bare `gpt-`, `o3`, `claude-` or `gemini-` name, or None for the project's model.

    Several names with commas between them are an order of fallback.
    """
    temperature: float | None = None
    max_tokens: int | None = None
    response_format: Literal["text", "json_object"] = "text"
    safety: Literal["default", "strict", "permissive"] = "default"
    reasoning_effort: ReasoningEffort | None = None
    extra_headers: dict[str, str] | None = None
    extra_body: dict[str, Any] | None = None
    extras_for: str | None = None
    """The model for whose provider the extra headers and fields are meant. By default, the first in `model`."""


@dataclass(frozen=True)
class Request:
    choice: ModelChoice
    messages: Sequence[Message]
    instructions: str = ""
    """The stable start of the system prompt, which providers may cache."""
    context: str = ""
    """System text that changes from call to call, sent where it does not spoil the cache."""
    tools: Sequence[ToolSpec] = ()
    must_call_tool: bool = False
    output_schema: dict[str, Any] | None = None
    """Asks that the reply's text be JSON of this shape. The caller validates it."""
    timeout: float | None = None
    """Seconds for the whole call, in place of the default deadlines."""
