"""Chooses which turns of a conversation go into a request. A turn is included whole or not at all."""

from collections.abc import Mapping

from headrace.common.messages import Message
from headrace.llm.lengths import message_length

EARLIER_RESULT_LENGTH = 4000
RESULT_LENGTH = 200_000
HISTORY_LENGTH = 100_000


def shorten(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[: length * 3 // 4]}\n[{len(text) - length} characters left out]\n{text[-length // 4 :]}"


def request_messages(turns: Mapping[int, list[Message]], first: int, new: list[Message]) -> list[Message]:
    """The turns from number `first` on, then `new`.

    Tool results from before the last user message are shortened more.
    """
    messages = [message for number, turn in turns.items() if number >= first for message in turn] + new
    length = RESULT_LENGTH
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        if message["role"] == "user":
            length = EARLIER_RESULT_LENGTH
        elif message["role"] == "tool" and len(message["content"]) > length:
            messages[index] = {**message, "content": shorten(message["content"], length)}
    return messages


def next_first(turns: Mapping[int, list[Message]], first: int, has_new_question: bool) -> int | None:
    """The new first turn after a context overflow, a third of the way in. None if no more turns can be left out.

    A big step keeps the start of the request the same for many turns, so the provider's prompt cache stays valid.
    """
    starts = [number for number, turn in turns.items() if number > first and _is_question(turn)]
    if has_new_question and turns and max(turns) >= first:
        starts.append(max(turns) + 1)
    return starts[len(starts) // 3] if starts else None


def first_within(turns: Mapping[int, list[Message]], first: int, ceiling: int, allowance: int) -> int:
    """The first turn to send, from `first` on, so that the history stays within `ceiling` characters.

    Up to `allowance` characters of the longest turn are not counted, so that a document stays while the user asks
    about it. When the ceiling is exceeded, the history is cut to half of it, so that the provider's prompt cache
    stays valid for many turns.
    """
    total = longest = 0
    half = max(turns, default=0) + 1
    for number in range(half - 1, first - 1, -1):
        length = sum(map(_length_in_request, turns.get(number, ())))
        total, longest = total + length, max(longest, length)
        counted = total - min(longest, allowance)
        if counted > ceiling:
            return min((n for n, turn in turns.items() if n >= half and _is_question(turn)), default=half)
        if counted <= ceiling // 2:
            half = number
    return first


def latest_question(turns: Mapping[int, list[Message]]) -> int | None:
    return max((number for number, turn in turns.items() if _is_question(turn)), default=None)


def _is_question(turn: list[Message]) -> bool:
    return bool(turn) and turn[0]["role"] == "user"


def _length_in_request(message: Message) -> int:
    length = message_length(message)
    return min(length, EARLIER_RESULT_LENGTH) if message["role"] == "tool" else length
