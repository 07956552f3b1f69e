"""Groups messages by their key. Messages from different callers' sessions are kept in separate groups."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace.common.values import to_text
from headrace.engine.state import customer_mark
from headrace.engine.step import Step
from headrace.flow.schema import NodeSettings
from headrace.nodes.streams.shared.paths import Path
from headrace.script.scope import MISSING


class GroupedSettings(NodeSettings):
    across_sessions: bool = False
    """Treat the messages of different callers' sessions as one stream. Each may then see the others' data."""


class Group(NamedTuple):
    session: str
    """This begins with the customer's mark, by which an erasure finds what is stored under the group's name."""
    key: str

    @classmethod
    def of(cls, step: Step, key: Path | None, *, across_sessions: bool) -> "Group":
        """The group of the step's message.

        The sessions of an unattended trigger only order messages, so they share groups.
        """
        origin, session = step.origin, step.session
        is_named = origin.has_named_session and not origin.trigger.is_unattended
        by_history = origin.history if origin.trigger.emits_request else None
        customer = session.key.customer if is_named or origin.verified_customer else by_history
        if across_sessions or not customer:
            return cls("", key_in(step, key))
        owner = customer_mark(customer)
        return cls(f"{owner}{session.id if is_named else ''}", key_in(step, key))

    @property
    def name(self) -> str:
        """The group's name in the state.

        No session id contains a tab, so a key cannot collide with another session's.
        """
        return f"\t{self.session}\t{self.key}" if self.session or self.key.startswith("\t") else self.key

    def to_reset(self, names: Iterable[str]) -> list[str]:
        """The names of the groups that a reset clears. A reset without a key clears every key."""
        return [self.name] if self.key else [name for name in names if name.startswith(self.name)]


def key_in(step: Step, key: Path | None) -> str:
    """Read a message's key, which may be in a webhook's body, as in a template.

    Messages without a key share the empty one.
    """
    value = key.read(step.lookup("input")) if key else None
    return "" if value is MISSING or value is None else to_text(value)
