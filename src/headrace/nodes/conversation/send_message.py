from typing import Any

from headrace.common import markdown
from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.engine import ids
from headrace.engine.chats import Chat
from headrace.engine.effects import Effect
from headrace.engine.incoming import as_attachments
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import EffectSettings
from headrace.integrations.channels.catalog import Channels
from headrace.script.templates import Identifier, Template, Text
from headrace.store import chat_queries

_REMEDY = 'set "channel" and "to".'


class SendSettings(EffectSettings):
    channel: Text | None = None
    """A channel in headrace.yaml. Defaults to the one on which the run's customer last wrote."""
    to: Identifier | None = None
    """A chat's id, a phone number or a mail address. Defaults to the run's customer."""
    text: Text | None = None
    """The message, in Markdown."""
    attachments: Template | None = None
    """Files, each `{data, mediaType, filename}`. A URL is sent as a link."""


class SendMessage(Node[SendSettings]):
    """Sends a message on a channel. It is stored with this step, and the run does not wait for it to be sent."""

    type_name = "sendMessage"
    category = "Conversation"
    attaches_as = "tool"
    needs_singleton = False
    output_fields = ("id", "channel", "to")

    def check(self, check: Check) -> None:
        settings = self.settings
        if not (settings.text or settings.attachments):
            self.error('"text" or "attachments" is required.')
        if settings.channel and not settings.channel.expressions:
            check.channel(self, "channel", settings.channel.source)

    async def run(self, step: Step) -> Any:
        settings, own_step = self.settings, f"{ids.show(step.run_id)} {step.key('')}"
        channel, to = (field.render(step) if field else None for field in (settings.channel, settings.to))
        text, files = self._content(step)
        names = [file.get("filename") for file in files]
        arguments = {"channel": channel, "to": to, "text": text, **({"attachments": names} if files else {})}

        async def address(_: str) -> dict[str, Any]:
            chat = await _chat_of(step, channel, to)
            return {"step": own_step, "channel": chat.channel, "to": to or chat.customer}

        # The call only finds the chat, so it can be repeated. As an effect it takes onceKey, guards and stubs.
        policy = settings.model_copy(update={"idempotent": True})
        result = await step.effect("send", Effect("message", self.id, arguments, address, policy))
        if not isinstance(result, dict) or "step" not in result:  # A stub has answered.
            return result
        # The result of an earlier run with the same onceKey names another step.
        id = (
            _send(step, await _chat_of(step, channel, to), text, files)
            if result["step"] == own_step
            else None
        )
        return {"id": ids.show(id) if id else None, "channel": result["channel"], "to": result["to"]}

    def _content(self, step: Step) -> tuple[str, list[Attachment]]:
        settings = self.settings
        given = settings.attachments.render(step) if settings.attachments else None
        attachments = as_attachments(given or [])
        links = [f"[{(url := markdown.escape(each['url']))}]({url})" for each in attachments if "url" in each]
        text = "\n\n".join(filter(None, [settings.text.render(step) if settings.text else "", *links]))
        files = [each for each in attachments if "data" in each]
        if not (text.strip() or files):
            raise HeadraceError("missing_value", "The message is empty.")
        return text, files


def _send(step: Step, chat: Chat, text: str, files: list[Attachment]) -> int | None:
    """A message to the run's own chat is one of its answers."""
    if chat == step.origin.chat or (not chat.channel and step.origin.trigger.is_chat):
        step.session.append([{"role": "assistant", "content": text}])
        return step.say(text, files=files)
    return step.post(chat, text, files)


async def _chat_of(step: Step, channel: str | None, to: str | None) -> Chat:
    own = step.origin.chat
    if own and channel in (None, own.channel) and to in (None, own.customer):
        return own
    if step.origin.trigger.is_chat and not (own or channel or to):
        return Chat("", step.session.id, "", None)  # A test run's user reads the run's response.
    if to is None:
        return await _customers_chat(step, channel)
    if not (channel := channel or _channel_in(step, to) or (own.channel if own else None)):
        raise HeadraceError("no_channel", f'Name the "channel" on which to write to {to:.100}.')
    chat = step.engine.service(Channels)[channel].chat_with(to)
    return own if own and own.id == chat.id else chat


async def _customers_chat(step: Step, channel: str | None) -> Chat:
    # An id that a caller only names is not enough, or anybody could have a message sent to any customer.
    if not (customer := step.origin.verified_customer):
        raise HeadraceError(
            "no_channel", f'The run has no customer. Give its trigger a "customer", or {_REMEDY}'
        )
    if latest := await chat_queries.latest_in_private(step.engine.store.database, customer, channel):
        return Chat.of(latest)
    if (named := _channel_in(step, customer)) and channel in (None, named):
        return step.engine.service(Channels)[named].chat_with(customer)
    place = f'"{channel}"' if channel else "any channel"
    raise HeadraceError("no_channel", f"{customer} has no private chat on {place}, so {_REMEDY}")


def _channel_in(step: Step, customer: str) -> str | None:
    """The channel that an id such as `tg:123` names."""
    channel, _, sender = customer.partition(":")
    return channel if sender and channel in step.engine.settings.channels else None
