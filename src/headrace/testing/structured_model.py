"""Asks a model for JSON, for the judge and the simulated customer.

The question runs as a flow of one node, so it gets the same retries, fallback and accounting as any model call.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves, to_json
from headrace.runtime import Agent
from headrace.testing.observer import Observer
from headrace.testing.sandbox import Subject, open_sandbox
from headrace.tools.toolbox import Toolbox


class StructuredModel:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.observer = Observer()
        agent.engine.observers.append(self.observer.observe)

    async def ask(self, question: dict[str, Any]) -> dict[str, Any]:
        readable = map_leaves(question, lambda leaf: "[a file]" if isinstance(leaf, bytes) else leaf)
        result = await self._agent.invoke("start", {"question": to_json(readable).decode()})
        if result.error:
            raise HeadraceError(result.error["code"], result.error["message"])
        return dict(result.output["data"])


@asynccontextmanager
async def open_structured_model(
    subject: Subject,
    role: str,
    model: str | None,
    instructions: str,
    fields: dict[str, Any],
    temperature: float | None = None,
) -> AsyncIterator[StructuredModel]:
    """The default is the project's own model, also where the subject replaces it, so that all sides get the same."""
    schema = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
    ask = {"type": "chatModel", "name": role, "systemPrompt": instructions, "prompt": "{{input.question}}"}
    chosen = {"model": model, "temperature": temperature, "outputSchema": schema}
    flow = {
        "nodes": [
            {"type": "trigger", "name": "start"},
            ask | {name: value for name, value in chosen.items() if value is not None},
        ],
        "edges": [{"source": "start", "target": role}],
    }
    file = f"flows/{role}.yaml"
    own = Subject(subject.root, {file: to_json(flow).decode()}, Toolbox(None), subject.models)
    try:
        own.load()
    except HeadraceError as error:
        raise HeadraceError("model_config", error.message.replace(f"{file}:1: ", "")) from None
    async with open_sandbox(own) as (agent, _):
        await agent.warm_up()
        yield StructuredModel(agent)
