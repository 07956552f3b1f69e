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
    """Data that is sent back only to the provider that wrote this message, such as thought signatures."""


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    estimated: NotRequired[bool]
    """The provider gave no count, or no final one, so this one comes from the length of the text."""


OnToken = Callable[[str], None]
OnSpend = Callable[[int, float | None], None]
"""Takes the tokens that a call used, and their cost if it is known."""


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
    thinking: NotRequired[str]


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ModelChoice:
    """A model and how to call it. None means that the author did not say, and a fitting default applies."""

    model: str | None = None
    """`provider:model`, a bare `gpt-`, `o3`, `claude-` or `gemini-` name, or None for the project's model."""
    temperature: float | None = None
    max_tokens: int | None = None
    response_format: Literal["text", "json_object"] = "text"
    safety: Literal["default", "strict", "permissive"] = "default"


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
    needs_attachments: bool = True
    """Fail if the latest message has a file that cannot be sent. Otherwise the model is only told of the file."""
