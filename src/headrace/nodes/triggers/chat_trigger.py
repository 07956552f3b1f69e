from collections.abc import Iterator, Sequence
from functools import partial
from inspect import isawaitable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.common.values import to_text
from headrace.config.channels import Notices
from headrace.config.policies import EffectPolicy, Retry
from headrace.config.settings import Duration
from headrace.engine import chats, handovers
from headrace.engine.backend import Backend
from headrace.engine.chats import Chat
from headrace.engine.core import Engine
from headrace.engine.effects import ENDS_THE_STEP, Effect
from headrace.engine.incoming import as_attachments, messages_in
from headrace.engine.step import Step
from headrace.engine.trigger import TriggerSettings
from headrace.flow.checks import Check
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.channel import AnyChannel
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.listening import Listeners
from headrace.integrations.channels.typing_signs import TypingSigns
from headrace.web.routes import HttpTrigger, Route
from headrace.web.visible_text import VisibleText

_LONGEST_BURST = 20
"""Someone who never stops writing is answered after this many messages."""
_DOWNLOAD = EffectPolicy.model_construct(timeout=60, retry=Retry.model_construct())


class ChatSettings(TriggerSettings):
    channels: Annotated[
        list[str] | None, BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = None
    """Names from `channels` in headrace.yaml. Defaults to all of them."""
    gather: Annotated[Duration, Field(le=60)] = 1
    """Messages that follow each other within this time are one turn. 0 turns that off."""
    notices: Notices = Field(default_factory=Notices)
    """What the customer is told where the flow says nothing. An empty one is not sent."""


class ChatTrigger(HttpTrigger[ChatSettings]):
    """Starts a run for each message on a channel. What the flow says goes back where the message came from."""

    type_name = "chatTrigger"
    needs_singleton = False
    is_chat = True
    output_fields = ("message", "attachments", "channel", "customer", "auth")

    @property
    def notices(self) -> Notices:
        return self.settings.notices

    def channel_names(self, engine: Backend | Check) -> list[str]:
        named = self.settings.channels
        return [name for name in engine.settings.channels if named is None or name in named]

    def check(self, check: Check) -> None:
        for name in self.settings.channels or ():
            check.channel(self, "channels", name)
        for name in self.channel_names(check):
            if other := check.claim(self, ("channel", name)):
                self.error(f'the channel "{name}" already belongs to {other.id}.', "channels")
        if not check.settings.channels and not self.settings.channels:
            self.warn("no message can reach it. Add to headrace.yaml: channels: {site: {kind: web}}")
        if self.settings.session_id:
            self.error("each chat is its own session, so it takes no sessionId.", "sessionId")

    def http_routes(self, engine: Backend) -> Iterator[Route]:
        for name in self.channel_names(engine):
            yield from engine.service(Channels)[name].routes(Inbox(engine, name))

    def start(self, engine: Engine) -> None:
        if engine.reaches_people:
            engine.service(Listeners).start(self.channel_names(engine))

    def stop(self, engine: Engine) -> None:
        if engine.reaches_people:
            engine.service(Listeners).stop(self.channel_names(engine))

    def as_input(self, body: Any) -> Any:
        """A message that comes through no channel. Its caller gets the answer in the run's `response`."""
        given = body if isinstance(body, dict) else {"message": body}
        fields = {name: value for name, value in given.items() if name != "delivery"}
        customer = given["customer"] if isinstance(given.get("customer"), dict) else {}
        return {"channel": None, **fields} | {
            "message": to_text(given.get("message") or ""),
            "attachments": as_attachments(given.get("attachments") or []),
            "customer": {"id": None, "name": None} | customer,
        }

    def session_id(self, input: Any) -> str | None:
        return input["delivery"]["chat"] if "delivery" in input else super().session_id(input)

    def verified_customer(self, input: Any) -> str | None:
        return super().verified_customer(input) or (input["customer"]["id"] if "delivery" in input else None)

    def about_customer(self, input: Any) -> dict[str, Any]:
        return {"name": input["customer"]["name"], "channel": input["channel"]}

    def chat_of(self, input: Any, customer: str | None) -> Chat | None:
        if (delivery := input.get("delivery")) and customer:
            return Chat(input["channel"], delivery["chat"], customer, delivery["address"])
        return None

    def pressed_message(self, input: Any) -> int | None:
        return input["delivery"]["pressed"] if "delivery" in input else None

    def has_buttons(self, engine: Engine, chat: Chat | None, choices: Sequence[str]) -> bool:
        is_known = chat and chat.channel in engine.settings.channels
        return bool(chat and is_known and engine.service(Channels)[chat.channel].has_buttons_for(choices))

    def run(self, step: Step) -> Any:
        if (chat := step.origin.chat) and not step.source:
            return self._receive(step, chat)
        return self._begin_turn(step)

    async def _receive(self, step: Step, chat: Chat) -> Any:
        session, channel = step.session, step.engine.service(Channels)[chat.channel]
        message, pressed = await self._with_downloads(step, channel, chat), self.pressed_message(step.input)
        is_stale = pressed and not (session.offer and session.offer.message == pressed)
        if is_stale and not session.burst:
            return step.skip_turn("The button belongs to an earlier message.", "old_choice")
        if not pressed and await self._is_followed_by_another(step):
            session.burst = [*session.burst, message]
            session.save()
            return step.skip_turn("It is answered together with the next message.")
        step.replace_input(_joined(session.burst if is_stale else [*session.burst, message], chat))
        if session.burst:
            session.burst = []
            session.save()
        if not handovers.is_with_staff(step):
            self._show_progress(step, channel, chat)
        output = self._begin_turn(step)
        return await output if isawaitable(output) else output

    def _begin_turn(self, step: Step) -> Any:
        if step.source_entry.kind == "input" and handovers.is_with_staff(step):
            step.session.append(messages_in(step.input))
            return step.skip_turn("The conversation is with staff.")
        return super().run(step)

    async def _with_downloads(self, step: Step, channel: AnyChannel, chat: Chat) -> dict[str, Any]:
        """The message with its files. One that cannot be fetched becomes a note, so that the model can say so."""
        message = {name: value for name, value in step.input.items() if name != "delivery"}
        if not (downloads := step.input["delivery"]["downloads"]):
            return message
        lines, files = [message["message"]], [*message["attachments"]]
        for number, file in enumerate(downloads, 1):
            download = partial(_download, channel, file)
            try:
                effect = Effect("download", channel.name, file, download, _DOWNLOAD, only_reads=True)
                files += as_attachments([await step.effect(f"download.{number}", effect)])
            except HeadraceError as error:
                if error.code in ENDS_THE_STEP:
                    raise
                lines.append(f"[{file.get('filename') or 'A file'} was sent, but could not be read.]")
        message |= {"message": "\n".join(filter(None, lines)), "attachments": files}
        await step.commit()  # The message's first row must not be written after this one.
        step.engine.journal.put(chats.received(step.run_id, chat, message))
        return message

    async def _is_followed_by_another(self, step: Step) -> bool:
        """Wait for the quiet time, and return whether a newer message has come."""
        if not self.settings.gather or len(step.session.burst) + 1 >= _LONGEST_BURST:
            return False
        until = min(step.ready_since, step.engine.clock.now()) + self.settings.gather
        if not (step.has_later_input or handovers.is_with_staff(step)) and step.engine.clock.now() < until:
            await step.pause(step.key("gather"), "running", until)
            step.raise_if_stopped()
        return step.has_later_input

    def _show_progress(self, step: Step, channel: AnyChannel, chat: Chat) -> None:
        engine = step.engine
        if engine.reaches_people:
            engine.service(TypingSigns).show_while(lambda: step.is_run_working, channel, chat)
        if channel.streams:
            visible, topic = VisibleText(step.graph, self.visibility), chats.topic_of(chat.id)

            def relay(event: dict[str, Any]) -> None:
                # A whole message is announced once it is stored.
                if (shown := visible.filter(event)) and shown["type"] != "message":
                    engine.topics.send(topic, shown)

            step.stream_to(relay)


async def _download(channel: AnyChannel, file: dict[str, Any], _: str) -> Attachment:
    return await channel.download(file)


def _joined(messages: list[dict[str, Any]], chat: Chat) -> dict[str, Any]:
    return messages[-1] | {
        "message": "\n".join(each["message"] for each in messages if each["message"]),
        "attachments": [file for each in messages for file in each["attachments"]],
        "customer": messages[-1]["customer"] | {"id": chat.customer},
    }
