"""What the channels of hosted platforms share: a token, an API's address, and how a delivery is read and stored."""

import asyncio
import mimetypes
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from pydantic import AfterValidator, StringConstraints

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.common.tasks import Tasks
from headrace.common.values import from_json
from headrace.config.server import as_base_url
from headrace.engine.backend import Backend
from headrace.integrations.channels.channel import Channel, ChannelSettings, Outgoing
from headrace.integrations.channels.rich_text import RichText, parse
from headrace.integrations.channels.splitting import utf16_length
from headrace.integrations.http.client import Response
from headrace.security.secrets import REFERENCE

CALL_SECONDS = 15
T = TypeVar("T")
Filled = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
BaseUrl = Annotated[str, AfterValidator(lambda url: url if REFERENCE.search(url) else as_base_url(url))]
Id = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class HostedSettings(ChannelSettings):
    token: Filled
    """Write it as `${secret.NAME}`."""
    base_url: BaseUrl


class Part(NamedTuple):
    """The fields of one call that sends a text or a file."""

    fields: dict[str, Any]
    file: Attachment | None = None


S = TypeVar("S", bound=HostedSettings, covariant=True)


class HostedChannel(Channel[S]):
    def __init__(self, name: str, settings: S, engine: Backend) -> None:
        super().__init__(name, settings, engine)
        self._side_calls = Tasks()

    def url(self, setting: str) -> str:
        if "${" not in setting:
            return setting
        try:
            return as_base_url(self.engine.secrets.expand(setting))
        except ValueError as error:
            raise HeadraceError("bad_settings", f"{setting} in headrace.yaml: {error}.") from None

    def bearer(self, token: str | None = None) -> dict[str, str]:
        return {"authorization": f"Bearer {self.secret(token or self.settings.token)}"}

    def call_aside(self, call: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Make a call that no message depends on, so it may fail."""

        async def attempt() -> None:
            with suppress(HeadraceError, TimeoutError):
                await asyncio.wait_for(call(), CALL_SECONDS)

        return self._side_calls.spawn(attempt())

    async def close(self) -> None:
        self._side_calls.cancel()
        await asyncio.gather(*self._side_calls, return_exceptions=True)


def read(given: Any, shape: type[T], what: str) -> T:
    """Check JSON, or a value from it, against the fields that are used. Any others are ignored."""
    try:
        value = from_json(given) if isinstance(given, bytes) else given
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, shape, strict=False)
        return msgspec.convert(_without_nulls(value), shape, strict=False)
    except ValueError as error:
        raise HeadraceError("bad_request", f"This is not {what}: {error}.") from None


def _without_nulls(value: Any) -> Any:
    """A proxy may write an optional field as null, where the platform leaves it out."""
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def fields_of(response: Response) -> dict[str, Any]:
    """The JSON object in a response. It is empty if a gateway has answered in the platform's place."""
    try:
        body = from_json(response.body)
    except (ValueError, HeadraceError):
        return {}
    return body if isinstance(body, dict) else {}


def unreadable_answer(platform: str, response: Response) -> HeadraceError:
    message = (
        f"The answer, with the status {response.status}, is not one that {platform} gives. Check baseUrl."
    )
    return HeadraceError("channel_error", message, transient=True, cut_off=True)


async def store_all(messages: Iterable[Awaitable[object]]) -> list[HeadraceError]:
    """Store a delivery's messages in one commit, and return the errors of those that can never start a run.

    One that fails does not keep the others out. If it may work later, its error is raised.
    """
    refusals = []
    for outcome in await asyncio.gather(*messages, return_exceptions=True):
        if isinstance(outcome, HeadraceError) and not outcome.transient:
            refusals.append(outcome)
        elif isinstance(outcome, BaseException):
            raise outcome
    return refusals


@contextmanager
def before_sending() -> Iterator[None]:
    """For calls that show the customer nothing, such as an upload. If one is cut off, it is safe to repeat."""
    try:
        yield
    except HeadraceError as error:
        error.cut_off = False
        raise


def text_of(message: Outgoing) -> RichText:
    """No platform shows buttons without a text."""
    return parse("…" if message.buttons and not message.text.strip() else message.text)


def labels_fit(labels: Sequence[str], most: int, longest: int) -> bool:
    return len({*labels}) == len(labels) <= most and all(0 < utf16_length(each) <= longest for each in labels)


def name_of(file: Attachment) -> str:
    return file.get("filename") or f"file{mimetypes.guess_extension(file['mediaType']) or ''}"


def note(what: str, *details: object) -> str:
    """Stands for a message that a model cannot read, so that the customer is still answered."""
    known = ", ".join(str(each) for each in details if each not in (None, ""))
    return f"[{what} was sent: {known}]" if known else f"[{what} was sent, but could not be read.]"


def lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))
