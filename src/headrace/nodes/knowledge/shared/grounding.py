"""Gives a model passages before it answers, and checks what it cites afterwards."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.common.messages import Message, Reply
from headrace.common.values import from_json, to_text
from headrace.engine.chats import Citation
from headrace.flow.node import AnyNode
from headrace.knowledge import citations
from headrace.llm.agent_loop import AgentLoop


def _searches(node: AnyNode, *handles: Any) -> list[Any]:
    attached = (each for handle in handles for each in node.attached.get(handle, ()))
    return [each for each in attached if each.attaches_as == "knowledge"]


async def ground(agent_loop: AgentLoop) -> None:
    """Ask the model to cite, and run the searches that are attached as `knowledge`."""
    step = agent_loop.step
    if not _searches(step.node, "knowledge", "tool"):
        return
    agent_loop.instructions = f"{agent_loop.instructions}\n\n{citations.INSTRUCTION}".lstrip()
    if searches := _searches(step.node, "knowledge"):
        questions = (each["content"] for each in _latest_first(agent_loop) if each["role"] == "user")
        question, passages = next(questions, ""), []
        for number, node in enumerate(searches, 1):
            passages += _passages_in(await node.search(step, f"knowledge.{number}", question))
        agent_loop.context = f"{agent_loop.context}\n\n{citations.as_context(passages)}".lstrip()


def cite(agent_loop: AgentLoop, reply: Reply) -> tuple[Reply, dict[str, list[Citation]]]:
    """The reply without citations of what the model was not given, and the `citations` for the output."""
    step = agent_loop.step
    if not _searches(step.node, "knowledge", "tool"):
        return reply, {}
    found = [each for record in step.records_under("") for each in _passages_in(record.data)]
    for message in _latest_first(agent_loop):  # An earlier turn may have searched.
        if message["role"] == "tool" and message["content"].startswith('{"passages"'):
            with suppress(ValueError):
                found += _passages_in(from_json(message["content"]))
    text, cited, dropped = citations.check(reply["message"]["content"], found)
    if dropped:
        note = f"The model cited what it was not given, which was dropped: {to_text(dropped):.300}"
        step.note = (step.note or {}) | {"droppedCitations": dropped, "note": note}
    if dropped and agent_loop.data is None:
        checked: Message = {**reply["message"], "content": text}
        agent_loop.messages[-1], reply = checked, {**reply, "message": checked}
    return reply, {"citations": cited}


def _latest_first(agent_loop: AgentLoop) -> Iterator[Message]:
    yield from reversed(agent_loop.messages)
    turns = agent_loop.history.turns
    for number in sorted(turns, reverse=True):
        yield from reversed(turns[number])


def _passages_in(output: Any) -> list[Any]:
    match output:
        case {"passages": list(passages)}:
            return [each for each in passages if isinstance(each, dict) and each.keys() >= {"source", "text"}]
    return []
