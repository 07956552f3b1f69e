"""A model that plays the customer."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from headrace.common.errors import HeadraceError
from headrace.testing.observer import Turn
from headrace.testing.sandbox import Subject
from headrace.testing.structured_model import StructuredModel, open_structured_model

_INSTRUCTIONS = (
    "You play a customer who chats with a company's agent. You get your role and the conversation so far, as JSON. "
    "Write the customer's next message: short, in the first person, and never as the agent. Give details only as "
    "they are needed, and invent none that your role does not give. When you have what you wanted, or it is clear "
    "that you will not get it, set done to true. That message is not sent."
)
_FIELDS = {"message": {"type": "string"}, "done": {"type": "boolean"}}


class SimulatedCustomer:
    def __init__(self, model: StructuredModel) -> None:
        self.model = model

    async def next_message(self, role: str, turns: Sequence[Turn]) -> str | None:
        """None once they have finished. They see only what a customer would, and none of the agent's actions."""
        conversation = [
            ({"customer": turn.input} if turn.action == "send" else {}) | {"agent": turn.said}
            for turn in turns
        ]
        try:
            answer = await self.model.ask({"role": role, "conversation": conversation})
        except HeadraceError as error:
            raise HeadraceError(error.code, f"the simulated customer failed: {error.message}") from None
        message = str(answer["message"]).strip()
        if not turns and not message:
            raise HeadraceError("model_reply", "the simulated customer wrote nothing.")
        return None if turns and (answer["done"] or not message) else message


@asynccontextmanager
async def open_customer(subject: Subject, model: str | None) -> AsyncIterator[SimulatedCustomer]:
    async with open_structured_model(subject, "simulator", model, _INSTRUCTIONS, _FIELDS) as opened:
        yield SimulatedCustomer(opened)
