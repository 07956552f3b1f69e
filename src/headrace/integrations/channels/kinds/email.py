"""Mail: read from a folder by IMAP, and sent by SMTP."""

import logging
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt

from headrace.common.errors import HeadraceError
from headrace.engine import chats, ids
from headrace.engine.admission import CustomerOverloaded
from headrace.engine.backend import Backend
from headrace.engine.chats import Chat
from headrace.integrations.channels.channel import Channel, ChannelSettings, Incoming, Outgoing
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.mail import choices, robots, senders, smtp, threads, writing
from headrace.integrations.channels.mail.addresses import Person, domain_of, one_person
from headrace.integrations.channels.mail.mailbox import Mailbox
from headrace.integrations.channels.mail.reading import Mail
from headrace.integrations.channels.mail.servers import Protocol, Server
from headrace.integrations.channels.mail.watching import Watcher
from headrace.security.secrets import REFERENCE
from headrace.store import chat_queries
from headrace.store.chats import ChatMessageRow

log = logging.getLogger("headrace")
_AUTHSERV_IDS = {"imap.gmail.com": "mx.google.com", "imap.googlemail.com": "mx.google.com"}


def _person(text: str) -> Person:
    if person := one_person(text.strip()):
        return person
    raise HeadraceError("bad_value", f'"{text:.100}" is not one mail address, such as help@shop.example.')


def _checked(protocol: Protocol | None, setting: str) -> str:
    """A setting with a reference is checked when it is used."""
    if REFERENCE.search(setting):
        return setting
    try:
        if protocol:
            Server.parse(setting, protocol)
        else:
            _person(setting)
    except HeadraceError as error:
        raise ValueError(error.message.rstrip(".")) from None
    return setting


class EmailSettings(ChannelSettings):
    address: Annotated[str, AfterValidator(partial(_checked, None))]
    """What customers write to, and answers come from. It may have a name: `Shop <help@shop.example>`."""
    imap: Annotated[str, AfterValidator(partial(_checked, "imap"))] | None = None
    """`imaps://HOST`, or `imap://HOST` for STARTTLS. A path names the folder. Without it, mail is only sent."""
    smtp: Annotated[str, AfterValidator(partial(_checked, "smtp"))]
    """`smtps://HOST`, or `smtp://HOST` for STARTTLS."""
    username: str | None = None
    """Defaults to the address."""
    password: str = ""
    smtp_username: str | None = None
    smtp_password: str | None = None
    """For an SMTP server that has a login of its own."""
    authserv_id: Annotated[str, Field(min_length=1)] | None = None
    """The name with which your mail server begins its Authentication-Results header."""
    loop_limit: PositiveInt = 25
    """After this many rounds of mail and answer with no long break, the other side is taken for a bot."""


class Email(Channel[EmailSettings]):
    concurrent_sends = 3
    """Mail servers allow an account only a few connections."""

    def __init__(self, name: str, settings: EmailSettings, engine: Backend) -> None:
        super().__init__(name, settings, engine)
        self._loops = robots.LoopGuard(settings.loop_limit)
        self._watcher: Watcher | None = None

    async def listen(self, inbox: Inbox) -> None:
        if self.settings.imap:
            server = self._server(self.settings.imap, "imap")
            authserv_id = self.settings.authserv_id or _AUTHSERV_IDS.get(server.host)
            self._watcher = self._watcher or Watcher(self._identity.address)
            await self._watcher.watch(server, inbox, partial(self._take, inbox, authserv_id))

    async def check(self) -> None:
        await smtp.check(self._server(self.settings.smtp, "smtp"), self._identity.address)

    async def check_receiving(self) -> str:
        if not self.settings.imap:
            return "It only sends, because it has no imap."
        server = self._server(self.settings.imap, "imap")
        with closing(Mailbox(server)) as mailbox:
            await mailbox.open(read_only=True)
        return f"From the folder {server.folder}."

    def chat_with(self, to: str) -> Chat:
        to = to.removeprefix(f"{self.name}:")
        if address := threads.address_of_unverified(to):
            address["to"] = _person(address["to"]).address
            return Chat.begun_with(self.name, to)._replace(address=address)
        return Chat.begun_with(self.name, _person(to).address)

    def split(self, message: Outgoing) -> list[smtp.Envelope]:
        author = self._identity
        message_id = self._threads.message_id(message.id, message.address, domain_of(author.address))
        return [
            smtp.Envelope(author.address, message.address["to"], writing.compose(message, author, message_id))
        ]

    async def send(self, part: smtp.Envelope) -> None:
        self._loops.note_answer(part.recipient)
        await smtp.send(self._server(self.settings.smtp, "smtp"), part)

    @property
    def _identity(self) -> Person:
        return _person(self.engine.secrets.expand(self.settings.address))

    @property
    def _threads(self) -> threads.Threads:
        return threads.Threads(self.engine.ticket_key)

    def _server(self, url: str, protocol: Protocol) -> Server:
        settings, expand = self.settings, self.engine.secrets.expand
        username, password = settings.username or self._identity.address, settings.password
        if protocol == "smtp":
            username, password = settings.smtp_username or username, settings.smtp_password or password
        server = Server.parse(expand(url), protocol)
        return replace(server, username=expand(username), password=self.secret(password))

    async def _take(self, inbox: Inbox, authserv_id: str | None, mail: Mail) -> bool:
        if mail.all("list-id"):  # A person may have written it, to a group that forwards to us.
            return self._leave(mail, "It came through a mailing list.")
        if robots.is_automatic(mail):
            if bounce := robots.bounce_in(mail):
                await self._report(inbox, *bounce)
            return True
        if not mail.authors:
            return self._leave(mail, "It has no From address that can be answered.")
        author, is_verified = mail.authors[0], senders.is_verified(mail, authserv_id)
        if author.address == self._identity.address:
            return self._leave(mail, "It comes from the channel's own address.")
        if not self._loops.allows(author.address, is_verified):
            return self._leave(mail, 'Its sender has passed the "loopLimit", and may be a bot.')
        place = self._threads.place_of(mail, is_verified)
        message = Incoming(
            id=mail.digest,
            **place._asdict(),
            text=await self._bare_answer(mail, author) or mail.text,
            name=author.name or None,
            attachments=mail.files,
        )
        try:
            await inbox.receive(message)
        except HeadraceError as error:
            if (error.transient or error.cut_off) and not isinstance(error, CustomerOverloaded):
                raise
            return self._leave(mail, error.message)
        return True

    async def _bare_answer(self, mail: Mail, author: Person) -> str | None:
        """If the mail picks one of our choices: that, without the courtesies around it."""
        if mail.references and (ours := self._threads.ours(mail.references[-1], author.address)):
            for question in await self.engine.store.find(ChatMessageRow, ids.read(ours[0])):
                return choices.bare_answer(mail.text, chats.shown(question)["text"], author.name)
        return None

    async def _report(self, inbox: Inbox, failure: str, message_ids: list[str]) -> None:
        """Anybody can write a bounce, but only one who has seen our mail knows its signed Message-ID."""
        for message_id in message_ids:
            if id := threads.claimed_id(message_id):
                address = await chat_queries.address_of(self.engine.store.database, ids.read(id))
                if address and self._threads.ours(message_id, address["to"]):
                    return await inbox.report(id, failure)
        return None

    def _leave(self, mail: Mail, reason: str) -> bool:
        log.warning(
            'The mail %s on "%s" is left unread. %s', mail.message_id or "with no id", self.name, reason
        )
        return False
