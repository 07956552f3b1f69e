"""The interface of a channel. It knows a platform's wire format, and the inbox and outbox do the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, get_args

from headrace.common.messages import Attachment
from headrace.config.settings import Settings
from headrace.engine.backend import Backend
from headrace.engine.chats import Address, Chat
from headrace.web.routes import Route

if TYPE_CHECKING:
    from headrace.integrations.channels.inbox import Inbox


class ChannelSettings(Settings):
    kind: str


@dataclass(frozen=True, kw_only=True)
class Incoming:
    """A message from a customer."""

    id: str
    """The same whenever the platform delivers this message, and different for any other in the chat."""
    chat: str
    """Names the conversation, such as a chat and its thread. For a direct chat, use the sender's id."""
    sender: str
    address: Address | None
    """Where the answer goes. It has `to`, and is stored. None if the customer's browser reads what is stored."""
    is_group: bool = False
    """Others can read the chat, so it gets only answers to what the customer writes there."""
    text: str = ""
    name: str | None = None
    attachments: Sequence[Attachment] = ()
    """Files that came with it, each with `data` and `mediaType`."""
    downloads: Sequence[dict[str, Any]] = ()
    """Files that `Channel.download` fetches once the message is stored. Each may have a `filename`."""
    pressed: str | None = None
    """The `data` of the button that was pressed. Its label becomes the text."""
    customer: str | None = None
    """The sender's id outside this channel, such as a JWT's `sub`."""
    claims: dict[str, Any] | None = None
    is_public: bool = True
    """Anybody could have sent it, so the default budgets for anonymous callers apply."""


class Button(NamedTuple):
    label: str
    data: str
    """At most 20 ASCII characters. Pass it on as `Incoming.pressed`."""


@dataclass(frozen=True, kw_only=True)
class Outgoing:
    id: str
    """Sixteen hexadecimal digits. Give it to a platform that reports on a message later, for `Inbox.report`."""
    chat: str
    address: Address
    text: str
    """Markdown that a model or a customer may have written, so none of it may ping, run or fetch anything."""
    buttons: Sequence[Button] = ()
    files: Sequence[Attachment] = field(default=(), repr=False)


class Rate(NamedTuple):
    """At most this many messages in any period of this length."""

    messages: int
    seconds: float


S = TypeVar("S", bound=ChannelSettings, covariant=True)


class Channel(ABC, Generic[S]):
    """Subclass `Channel[YourSettings]`. Every process has its own instance, and making one connects to nothing.

    Each method that calls the platform raises HeadraceError when that fails. Set `transient` if nothing was sent
    and a later try may work, as after a 429 or a refused connection, or with a token that can be replaced. Set
    `cut_off` if the message may have been sent. With neither, the message has failed for good.
    """

    settings_model: ClassVar[type[ChannelSettings]] = ChannelSettings
    rate: Rate | None = None
    """The platform's limit for all chats together."""
    concurrent_sends: int = 16
    typing_seconds: ClassVar[float | None] = None
    """How often `show_typing` is called while a run works. None if the platform has no such sign."""
    reports_by_http: ClassVar[bool] = False
    """The platform posts what became of a sent message, so the routes answer even if no flow listens."""
    streams: ClassVar[bool] = False
    """A reply's tokens are sent to the chat's topic while it is being written."""

    def __init_subclass__(cls) -> None:
        for base in cls.__dict__.get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type):
                    cls.settings_model = argument

    def __init__(self, name: str, settings: S, engine: Backend) -> None:
        self.name, self.settings, self.engine = name, settings, engine
        self.path = f"/channels/{name}"

    def secret(self, setting: str) -> str:
        """Expand a setting that holds a credential. Call it on each use, because a key can be replaced at any time."""
        secrets = self.engine.secrets
        return secrets.hide(secrets.expand(setting).strip())

    def routes(self, inbox: "Inbox") -> Iterable[Route]:
        """The routes at or under `self.path`. Every server answers them."""
        return ()

    async def listen(self, inbox: "Inbox") -> None:
        """Poll, hold a connection, or register a webhook and return. One process of a cluster runs this.

        Call `inbox.connected` when it works. After an error it is called again, and to stop it is cancelled.
        """

    async def check(self) -> None:
        """Make a harmless call that shows whether sending would work."""

    async def check_receiving(self) -> str | None:
        """Show whether `listen` and the routes would work, and return how messages arrive.

        A server may be listening meanwhile, so take no message and register nothing.
        """

    def chat_with(self, to: str) -> Chat:
        """The chat for a message to someone who is named by their id on this channel."""
        return Chat.begun_with(self.name, to)

    def has_buttons_for(self, choices: Sequence[str]) -> bool:
        """Whether the platform can show these choices as buttons. If not, they become a numbered list."""
        return False

    def chat_rate(self, address: Address) -> Rate | None:
        """The platform's limit for one recipient."""
        return None

    @abstractmethod
    def split(self, message: Outgoing) -> Sequence[Any]:
        """Format a message as the parts that `send` takes, each within the platform's limits.

        The same message must always give the same parts, because sending may go on after a restart.
        """

    @abstractmethod
    async def send(self, part: Any) -> None:
        """Send one part. Never try again here: the outbox knows whether that is safe."""

    async def show_typing(self, chat: Chat) -> None:
        """Show the customer that an answer is being written."""

    async def download(self, file: dict[str, Any]) -> Attachment:
        """Fetch one of a message's `downloads`."""
        raise NotImplementedError

    async def close(self) -> None:
        """Close the connections that it has opened."""


AnyChannel = Channel[ChannelSettings]
