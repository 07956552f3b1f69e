"""Where a channel hands over what it receives. Each message starts one run, however often it is delivered."""

import re
from typing import Any, Protocol, cast, runtime_checkable

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text, unpack
from headrace.engine import chats, ids
from headrace.engine.backend import Backend
from headrace.engine.idempotency import DeliveryId
from headrace.engine.trigger import AnyTrigger
from headrace.integrations.channels import outbox_commands
from headrace.integrations.channels.channel import Incoming
from headrace.integrations.channels.health import Health
from headrace.script.templates import as_identifier
from headrace.store.chats import IS_GROUP, ChatMessageRow

_CURSORS = "channels.cursors"
_BUTTON = re.compile(r"([0-7][0-9a-f]{15}):(\d{1,3})")


@runtime_checkable
class ListensToChannels(Protocol):
    def channel_names(self, engine: Backend) -> list[str]: ...


class Inbox:
    def __init__(self, engine: Backend, channel: str) -> None:
        self._engine, self._channel = engine, channel
        self._found: tuple[object, AnyTrigger | None] = (None, None)

    async def receive(self, message: Incoming) -> int | None:
        """Store a message as a run. Acknowledge it when this returns: with the run's id, or None if it starts none.

        After a `transient` error, have the platform deliver it again. After any other, it can never start a run.
        Calls that overlap keep their order.
        """
        intake, trigger, input = self._engine.intake, self._trigger(), self._as_input(message)
        delivery = message.id
        if message.pressed is not None:
            if not (pressed := await self._pressed(message.pressed, trigger, input)):
                return None
            input["message"], input["delivery"]["pressed"] = pressed
            delivery = f"choice {pressed[1]}"  # So a double click is one message.
        key = DeliveryId(to_text([self._channel, delivery]))
        try:
            return await intake.start_once(key, trigger, input, is_public=message.is_public)
        except HeadraceError as error:
            if error.code == "already_delivered":
                return None
            raise

    async def report(self, message_id: str, failure: str | None) -> None:
        """Record what the platform says later of a sent message: why it failed, or with None that it arrived."""
        if re.fullmatch(r"[0-7][0-9a-f]{15}", message_id):
            await outbox_commands.report(self._engine.intake, self._channel, ids.read(message_id), failure)

    def connected(self, fault: str | None = None) -> None:
        """For `listen`: say that messages can arrive, or with `fault` why they cannot although it goes on."""
        self._engine.service(Health).set(self._channel, "receiving", fault)

    @property
    def cursor(self) -> Any:
        """For `listen`: a plain value that says how far it has read. It is stored soon after it is set."""
        return self._engine.state.get(_CURSORS, self._channel)

    @cursor.setter
    def cursor(self, value: Any) -> None:
        self._engine.state.set(_CURSORS, self._channel, value)

    def _trigger(self) -> AnyTrigger:
        intake = self._engine.intake
        if self._found[0] is not intake.graph:
            listeners = (node for node in intake.graph.nodes.values() if isinstance(node, ListensToChannels))
            found = next((node for node in listeners if self._channel in node.channel_names(intake)), None)
            self._found = (intake.graph, cast("AnyTrigger | None", found))
        if self._found[1] is None:
            message = f'No live flow listens to the channel "{self._channel}".'
            raise HeadraceError("unavailable", message, transient=True)
        return self._found[1]

    def _as_input(self, message: Incoming) -> dict[str, Any]:
        customer = message.customer or chats.customer_id(self._channel, message.sender)
        address = message.address
        return {
            "message": message.text,
            "attachments": [*message.attachments],
            "channel": self._channel,
            "customer": {"id": as_identifier(customer, "The sender"), "name": message.name},
            **({"auth": message.claims} if message.claims else {}),
            "delivery": {
                "chat": as_identifier(chats.chat_id(self._channel, message.chat), "The chat"),
                "address": address | {IS_GROUP: True} if address and message.is_group else address,
                "downloads": [*message.downloads],
                "pressed": None,
            },
        }

    async def _pressed(self, data: str, trigger: AnyTrigger, input: dict[str, Any]) -> tuple[str, int] | None:
        """A button's label, and the id of its message. None if it was not offered to this customer in this chat."""
        if not (button := _BUTTON.fullmatch(data)):
            return None
        for row in await self._engine.store.find(ChatMessageRow, ids.read(button[1])):
            choices = unpack(row.content).get("choices", ())
            is_theirs = (row.chat, row.customer) == (
                input["delivery"]["chat"],
                trigger.verified_customer(input),
            )
            if is_theirs and int(button[2]) < len(choices):
                return choices[int(button[2])], row.id
        return None


def button_data(message_id: str, index: int) -> str:
    return f"{message_id}:{index}"
