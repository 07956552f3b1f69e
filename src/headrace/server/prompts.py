"""Reconstructs the prompt of one model call, from the trace and the conversation turns that it refers to."""

from typing import Any

from typing_extensions import TypedDict

from headrace.common.messages import Message
from headrace.common.values import unpack
from headrace.engine import ids
from headrace.engine.log import StoredRun
from headrace.engine.trace import effects
from headrace.llm.history_window import RESULT_LENGTH, Cut, request_messages
from headrace.store.rows import Store, TurnRow


class Prompt(TypedDict):
    model: str
    instructions: str
    context: str
    """The part of the system prompt that changes from call to call."""
    tools: list[str]
    messages: list[Message]


async def prompt_of(store: Store, stored: StoredRun, key: str) -> Prompt:
    recorded = effects(stored.records)
    calls = {effect["key"]: effect for effect in recorded if effect["kind"] == "model"}
    if key not in calls:
        raise ids.not_found(key, "model call")
    step = calls[key]["step"]
    agent_loop = [call for other, call in calls.items() if other.rpartition(".")[0] == key.rpartition(".")[0]]
    opening, messages = agent_loop[0]["arguments"], []
    for call in agent_loop:
        messages += call["arguments"].get("messages", ())
        if call["key"] == key:
            break
        messages.append(call["result"]["message"])
    past: list[Any] = opening.get("past") or [0, 0]
    *conversation, first, end = past
    if len(conversation) == 3:  # Storage format 2 did not record the customer.
        conversation.insert(0, stored.row.verified_customer or conversation[2])
    rows = await store.find(TurnRow, *conversation) if conversation else ()
    turns = {row.number: unpack(row.messages) for row in rows if first <= row.number < end}
    notes = [entry.note or {} for entry in stored.entries if entry.key == step]
    left_out = max((note.get("leftOutTurns", 0) for note in notes), default=0)
    first_whole = max((note.get("firstWholeTurn", 0) for note in notes), default=0)
    length = min((note.get("resultLength", RESULT_LENGTH) for note in notes), default=RESULT_LENGTH)
    if any(each["kind"] == "browser" and each["step"] == step for each in recorded):
        from headrace.integrations.browser.task import abridge

        messages = abridge(messages)
    return {
        "model": calls[key]["name"],
        "instructions": opening.get("instructions", ""),
        "context": opening.get("context", ""),
        "tools": opening.get("tools", []),
        "messages": request_messages(turns, Cut(first + left_out, first_whole, length), messages)[0],
    }
