"""How long a caller's message may be, and how much of a conversation is sent with it."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message
from headrace.common.values import to_text
from headrace.config.settings import Settings
from headrace.engine.incoming import attachments_in, without_attachments
from headrace.engine.step import Step
from headrace.flow.graph import Flow
from headrace.llm.history_window import HISTORY_LENGTH, latest_question
from headrace.llm.lengths import text_length

MESSAGE_LENGTH = 500_000


class MessageLimit(Settings):
    max_message_length: int | None = Field(default=None, ge=1)
    """The most characters in a caller's message. Defaults to the highest that this flow sets, else 500,000."""


class HistoryLimit(Settings):
    max_history_length: int | None = Field(default=None, ge=1)
    """The most characters of history that are sent. Defaults to the highest that this flow sets, else 100,000."""


class _FlowLimits(NamedTuple):
    """The highest limits that a flow's nodes set, or 0."""

    message: int
    history: int


_FLOW_LIMITS: WeakKeyDictionary[Flow, _FlowLimits] = WeakKeyDictionary()


def message_limit(step: Step) -> int:
    """The limit for this step.

    It defaults to the flow's highest, because routing has no settings of its own, and a message that one node
    accepts must not be refused by the next.
    """
    own = isinstance(settings := step.node.settings, MessageLimit) and settings.max_message_length
    return (
        own
        or _flow_limits(step.node.flow).message
        or _flow_limits(step.origin.trigger.flow).message
        or MESSAGE_LENGTH
    )


def history_limit(step: Step) -> int:
    """The limit on the session's messages. An agent's history uses the limit of its memory node instead."""
    own = isinstance(settings := step.node.settings, HistoryLimit) and settings.max_history_length
    return (
        own
        or _flow_limits(step.node.flow).history
        or _flow_limits(step.origin.trigger.flow).history
        or HISTORY_LENGTH
    )


def check_prompt_length(step: Step, instructions: str, prompt: Message | None = None) -> None:
    """Refuse a prompt that the caller's input has made too long. Text that the flow fetched itself is not limited."""
    limit = message_limit(step)
    length = text_length(prompt) if prompt else 0
    # A low limit is meant for the caller's message. The author's instructions may be longer than that.
    too_long = length > limit or len(instructions) > max(limit, MESSAGE_LENGTH)
    if too_long and (sent := _input_length(step.origin.trigger.body(step.origin.input))) > limit:
        check_question_length(step)
        raise _too_long(step, min(sent, max(length, len(instructions))), limit)


def check_question_length(step: Step) -> None:
    """Refuse the session's latest message if it is too long, and remove it, so that later turns still work."""
    session, limit = step.session, message_limit(step)
    if (number := latest_question(session.turns)) is None:
        return
    if (length := max(map(text_length, session.turns[number]))) > limit:
        step.record("refused", [number, session.turns[number]])
        session.put(number, [])
        raise _too_long(step, length, limit)


def restore_question(step: Step) -> None:
    """When a run is retried, put its refused message back in the session, so that it is checked again."""
    refused = step.recorded("refused")
    if refused and refused.data[0] < step.session.length:  # The session may have been cleared.
        step.session.put(*refused.data)


def _flow_limits(flow: Flow) -> _FlowLimits:
    if flow not in _FLOW_LIMITS:
        nodes = [node.settings for node in flow.nodes.values()]
        _FLOW_LIMITS[flow] = _FlowLimits(
            max(
                (each.max_message_length or 0 for each in nodes if isinstance(each, MessageLimit)), default=0
            ),
            max(
                (each.max_history_length or 0 for each in nodes if isinstance(each, HistoryLimit)), default=0
            ),
        )
    return _FLOW_LIMITS[flow]


def _input_length(body: Any) -> int:
    rest = without_attachments(body)
    text = "".join(map(to_text, rest.values())) if isinstance(rest, dict) else to_text(rest or "")
    return text_length({"role": "user", "content": text, "attachments": attachments_in(body)})


def _too_long(step: Step, length: int, limit: int) -> HeadraceError:
    place = f'the node "{step.node.name}"' if isinstance(step.node.settings, MessageLimit) else "a model node"
    return HeadraceError(
        "bad_request",
        f"The message has {length:,} characters, and the limit is {limit:,}. "
        f'Send a shorter one, or raise "maxMessageLength" on {place}.',
    )
