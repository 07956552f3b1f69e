"""Chooses what of a conversation goes into a request. A turn is included whole or not at all.

A provider can read a request from its cache only up to the first change. So a history stays exactly as it was sent
until it passes its limit, and is then compacted in one big step.
"""

from collections.abc import Mapping
from typing import NamedTuple

from headrace.common.messages import Message
from headrace.llm.lengths import message_length

COMPACTED_RESULT_LENGTH = 4000
RESULT_LENGTH = 200_000
HISTORY_LENGTH = 100_000
_SHORTEST_RESULT = 500

Turns = Mapping[int, list[Message]]


class Cut(NamedTuple):
    """How far a history has been compacted."""

    first: int = 0
    """The first turn that is sent."""
    first_whole: int = 0
    """The first turn whose long tool results are not shortened."""
    new_result_length: int = RESULT_LENGTH
    """The length to which the tool results of the current turn are shortened."""

    def result_length(self, turn: int) -> int:
        return COMPACTED_RESULT_LENGTH if turn < self.first_whole else RESULT_LENGTH


def shorten(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[: length * 3 // 4]}\n[{len(text) - length} characters left out]\n{text[-length // 4 :]}"


def request_messages(turns: Turns, cut: Cut, new: list[Message]) -> tuple[list[Message], int]:
    """The turns that the cut leaves, then `new`. Also returns how many tool results were shortened."""
    messages, shortened = [], 0
    sent = [(turn, cut.result_length(number)) for number, turn in turns.items() if number >= cut.first]
    for turn, length in (*sent, (new, cut.new_result_length)):
        for message in turn:
            if message["role"] == "tool" and len(message["content"]) > length:
                message = {**message, "content": shorten(message["content"], length)}
                shortened += 1
            messages.append(message)
    return messages, shortened


def within(turns: Turns, cut: Cut, ceiling: int, allowance: int) -> Cut:
    """The cut that keeps the history within `ceiling` characters.

    Past the ceiling, long tool results are shortened, and then turns are left out until half of it is free. Up to
    `allowance` characters of the longest message are not counted, so that a document stays while the user asks
    about it.
    """
    if _first_within(turns, cut, ceiling, allowance) == cut.first:
        return cut
    cut = cut._replace(first_whole=max(turns) + 1)
    first = _first_within(turns, cut, ceiling // 2, allowance)
    if first > cut.first:
        first = min((n for n, turn in turns.items() if n >= first and _is_question(turn)), default=first)
    return cut._replace(first=first)


def after_overflow(turns: Turns, cut: Cut, new: list[Message]) -> Cut | None:
    """The next cut to try when the model's context is too small, or None if nothing more can go.

    The larger part gives way: the history, or the current turn's tool results, of which the longest are halved.
    So one huge result does not cost the conversation its earlier turns.
    """
    results = [min(len(each["content"]), cut.new_result_length) for each in new if each["role"] == "tool"]
    half = max(results, default=0) // 2
    halved = cut._replace(new_result_length=half) if half >= _SHORTEST_RESULT else None
    if halved and sum(results) > sum(map(message_length, request_messages(turns, cut, [])[0])):
        return halved
    return _shorter_history(turns, cut, bool(new) and new[0]["role"] == "user") or halved


def _shorter_history(turns: Turns, cut: Cut, has_new_question: bool) -> Cut | None:
    """Long tool results of earlier turns are shortened first. After that, each cut leaves out a third of the turns."""
    starts = [number for number, turn in turns.items() if number > cut.first and _is_question(turn)]
    if has_new_question and turns and max(turns) >= cut.first:
        starts.append(max(turns) + 1)
    if not starts:
        return None
    shorter = cut._replace(first_whole=max(cut.first_whole, max(starts)))
    if request_messages(turns, shorter, [])[1] > request_messages(turns, cut, [])[1]:
        return shorter
    return cut._replace(first=starts[len(starts) // 3])


def latest_question(turns: Turns) -> int | None:
    return max((number for number, turn in turns.items() if _is_question(turn)), default=None)


def _first_within(turns: Turns, cut: Cut, ceiling: int, allowance: int) -> int:
    total = longest = 0
    for number in range(max(turns, default=-1), cut.first - 1, -1):
        for message in turns.get(number, ()):
            length = message_length(message)
            if message["role"] == "tool":
                length = min(length, cut.result_length(number))
            elif length > longest:
                longest = length
            total += length
        if total - min(longest, allowance) > ceiling:
            return number + 1
    return cut.first


def _is_question(turn: list[Message]) -> bool:
    return bool(turn) and turn[0]["role"] == "user"
