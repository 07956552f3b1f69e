"""A channel for a chat system of your own, which posts each message as JSON, and takes each answer as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import from_json
from headrace.integrations.channels import platform_http
from headrace.integrations.channels.channel import Channel, ChannelSettings, Incoming, Outgoing
from headrace.integrations.channels.inbox import Inbox
from headrace.web.authentication import Authentication
from headrace.web.request import Request
from headrace.web.routes import Route

_LONGEST_TEXT = 1000


class RelaySettings(ChannelSettings):
    url: str
    """Where answers are posted."""
    token: str
    """What the chat system sends as its bearer token."""


class Relay(Channel[RelaySettings]):
    def routes(self, inbox: Inbox) -> Iterator[Route]:
        async def receive(request: Request) -> None:
            try:
                given = from_json(request.body)
                sender = str(given["from"])
                message = Incoming(
                    id=str(given["id"]),
                    chat=str(given.get("room", sender)),
                    sender=sender,
                    address={"to": given.get("room", sender)},
                    is_group="room" in given,
                    text=str(given.get("text", "")),
                    pressed=given.get("button"),
                )
            except (ValueError, TypeError, KeyError):
                raise HeadraceError("bad_request", 'Send JSON with "id", "from" and "text".') from None
            await inbox.receive(message)
            request.respond_json(200, {"ok": True})

        yield Route(self.path, ("POST",), receive, Authentication(type="bearer", secret=self.settings.token))

    def has_buttons_for(self, choices: Sequence[str]) -> bool:
        return len(choices) <= 3

    def split(self, message: Outgoing) -> list[dict[str, Any]]:
        starts = range(0, len(message.text), _LONGEST_TEXT)
        texts = [message.text[start : start + _LONGEST_TEXT] for start in starts] or [""]
        parts = [{"to": message.address["to"], "text": text} for text in texts]
        parts[-1]["buttons"] = dict(message.buttons)
        return parts

    async def send(self, part: dict[str, Any]) -> None:
        await self._call("POST", part)

    async def check(self) -> None:
        await self._call("GET", None)

    async def _call(self, method: str, json: Any) -> None:
        response = await platform_http.request(self.engine, method, self.settings.url, json=json)
        if response.status >= 400:
            raise platform_http.refusal(response, f"The relay answered with {response.status}.")
