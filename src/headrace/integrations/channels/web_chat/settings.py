"""A web channel's settings in headrace.yaml."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from headrace.config.settings import Settings
from headrace.integrations.channels.channel import ChannelSettings
from headrace.web.authentication import Authentication

_FOR_BROWSERS = ("none", "jwt", "bearer", "basic", "header")


def _as_origin(text: str) -> str:
    origin = text.strip().rstrip("/").lower()
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?", origin):
        raise ValueError(
            f'"{text}" is not an origin. Write a scheme and a host, such as https://shop.example'
        )
    return origin


def _as_color(text: str | None) -> str:
    if not (text and re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", text)):
        raise ValueError('write a color such as "#2563eb", with the quotes, because # begins a comment')
    return text


def _for_browsers(given: Authentication | None) -> Authentication | None:
    if given and given.type not in _FOR_BROWSERS:
        raise ValueError(f"a browser cannot sign its requests. Use one of {', '.join(_FOR_BROWSERS)}")
    return None if given and given.type == "none" else given


def _as_mapping(given: Any) -> Any:
    return {"type": given} if isinstance(given, str) else given


class Labels(Settings):
    """The widget's own words."""

    open: str = "Open chat"
    close: str = "Close chat"
    message: str = "Write a message"
    send: str = "Send"
    attach: str = "Attach files"
    remove: str = "Remove"
    you: str = "You"
    agent: str = "Assistant"
    staff: str = "Staff"
    typing: str = "Typing"
    unread: str = "New messages"
    sources: str = "Sources"
    page: str = "p."
    file: str = "File"
    earlier: str = "Show earlier messages"
    sending: str = "Sending…"
    failed: str = "Not sent."
    retry: str = "Try again"
    offline: str = "Reconnecting…"
    sign_in: str = "Please sign in to chat."
    too_large: str = "That is too much for one message."
    unavailable: str = "That could not be loaded."


class Appearance(Settings):
    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = "Chat"
    greeting: str = "Hello! How can I help?"
    """Markdown that is shown above the conversation. No model sees it."""
    color: Annotated[str | None, AfterValidator(_as_color)] = "#2563eb"
    theme: Literal["auto", "light", "dark"] = "auto"
    position: Literal["right", "left"] = "right"
    language: Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{2,3}(-[A-Za-z0-9]{2,8})*$")] = "en"
    """The language of the title and the labels, such as `de`. One such as `ar` turns the layout around."""
    labels: Labels = Field(default_factory=Labels)
    uploads: bool = True
    """Whether visitors may send files."""


class WebSettings(Appearance, ChannelSettings):
    origins: list[Annotated[str, AfterValidator(_as_origin)]] = Field(default_factory=list)
    """The sites that may embed the widget."""
    authentication: Annotated[
        Authentication | None, BeforeValidator(_as_mapping), AfterValidator(_for_browsers)
    ] = None
    """Without it, visitors are anonymous. With `jwt`, the customer is the token's `sub`."""
