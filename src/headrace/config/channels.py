"""The `channels` section of headrace.yaml, and the settings of flows that speak on a channel."""

from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints

from headrace.config.settings import Settings
from headrace.script.templates import Identifier

ChannelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]


class WrittenChannel(Settings):
    """A channel as it is written. Its kind knows the other fields."""

    model_config = ConfigDict(extra="allow")

    kind: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class Notify(Settings):
    channel: str
    """A channel in headrace.yaml."""
    to: Identifier
    """Who is told: a Slack channel's or Telegram chat's id, a phone number, or a mail address."""


class Notices(Settings):
    pending: str = "A member of our staff needs to look at this. I will write as soon as they have."
    """When the run begins to wait for staff."""
    still_pending: str = "Your earlier request is still with our staff. I will write as soon as I know more."
    """When a later message asks for the same action."""
    done: str = "Our staff have looked at your request, and it is done."
    """When the run ends after such a wait, and the flow has said nothing."""
    declined: str = "I am sorry, your request could not be approved."
    """The same, after a rejection or an expiry."""
    handover: str = "I am passing you to a member of our staff, who will answer here."
    """When a hand-over begins."""
    unanswered: str = "I am sorry, no member of our staff is available just now."
    """When a hand-over expires, and the flow says nothing."""
    failed: str = "I am sorry, something went wrong, and I could not answer that."
    """When the run fails."""
    confirm: str = Field(default="Shall I do this?", min_length=1)
    """Before the arguments of a call that the customer must confirm."""
    confirm_yes: str = Field(default="Yes", min_length=1)
    confirm_no: str = Field(default="No", min_length=1)
    not_confirmed: str = "All right, I have not done that."
    """When the customer does not confirm, and the flow says nothing."""
    old_choice: str = "That choice is no longer open."
    """When a button of an earlier message is pressed."""
