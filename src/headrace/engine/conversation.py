"""A session or an agent's history: turns of messages, each stored once, and a little state."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message
from headrace.common.values import pack, unpack, within_limits
from headrace.engine.journal import Journal
from headrace.engine.merging import merged
from headrace.store.rows import ConversationKey, ConversationRow, TurnRow

if TYPE_CHECKING:
    from headrace.engine.backend import Backend
    from headrace.engine.run import Run


class Offer(NamedTuple):
    """The choices that the user's next message may pick from."""

    choices: list[str]
    message: int | None
    """The id of the message whose buttons they are. None if they were shown as a numbered list."""

    def picked_by(self, text: str) -> str | None:
        """The choice that a typed message names, by its words or by its number."""
        numbered = {} if self.message else {str(number): each for number, each in enumerate(self.choices, 1)}
        by_words = {each.casefold(): each for each in self.choices}
        return by_words.get(text.strip().casefold()) or numbered.get(text.strip().rstrip(".)"))


class Bookmark(Struct):
    """Where a run was in its session when it began to wait for staff, and let later turns go on.

    The run continues from here. Otherwise a later message could change what an approved action does.
    """

    memory: dict[str, Any]
    outputs: dict[str, Any]
    waiting: str | None
    length: int
    later_turns: list[list[int]] = []
    """The start and end of each range of turns that other runs have added since."""
    has_moved_on: bool = False
    """The conversation waits at a newer question than the one that this run answered, so the run leaves it open."""
    facts: dict[str, str] = {}
    """The run's `customer.memory`."""


class StoredState(NamedTuple):
    """The `state` column of a conversation. It is stored by position, so add fields at the end, with a default."""

    memory: dict[str, Any]
    outputs: dict[str, Any]
    waiting_trigger: str | None
    first_fitting: dict[str, int]
    unsettled: dict[str, str] | None = None
    verified_by: str | None = None
    offer: list[Any] | None = None
    burst: list[Any] | None = None
    handover: int | None = None
    failures: int = 0

    @classmethod
    def of(cls, row: ConversationRow) -> "StoredState":
        return cls(*unpack(row.state))


class Conversation(Struct, eq=False):
    engine: "Backend"
    key: ConversationKey
    is_kept: bool = False
    """Whether it is stored.

    A session with a generated id is stored only once it has something to come back to.
    """
    memory: dict[str, Any] = {}
    waiting: str | None = None
    """The identity of the node that waits for the user."""
    waiting_trigger: str | None = None
    outputs: dict[str, Any] = {}
    """The latest output of each node, while the conversation waits."""
    first_fitting: dict[str, int] = {}
    """How far the history is compacted, for each limit and model that it has outgrown. See `llm/compaction.py`."""
    unsettled: dict[str, str] = {}
    """The signature of each action that a model began here and whose outcome is unknown, by its run and key."""
    verified_by: str | None = None
    """The identity of a trigger through which a verified customer has used this conversation."""
    offer: Offer | None = None
    burst: list[Any] = []
    """Messages that wait to be joined with the next one."""
    handover: int | None = None
    """The run that has handed the conversation to staff."""
    failures: int = 0
    """How many of a chat's turns have failed in a row."""
    bookmark: Bookmark | None = None
    has_partial_turn: bool = False
    """A model's turn is under way, and saves its own tool calls if the run must wait."""
    is_loaded: bool = False
    author: str | None = None
    """The customer who is adding turns, if not the owner."""
    updated: float = 0.0
    """When the conversation was last stored, as read when it was loaded."""
    length: int = 0
    turns: dict[int, list[Message]] = {}
    """The turns that are loaded, by number."""
    _latest_memory: dict[str, Any] | None = None
    """The memory that is stored, while `memory` is a bookmark's."""
    _stored_length: int = 0
    _unsaved: frozenset[int] = frozenset()
    _removed: frozenset[int] = frozenset()

    @property
    def id(self) -> str:
        return self.key.id

    async def load(self) -> None:
        self.is_kept, memory = True, {}
        for row in await self.engine.store.find(ConversationRow, *self.key):
            self.length = self._stored_length = row.turns
            self.waiting, self.updated = row.waiting, row.updated
            state = StoredState.of(row)
            memory, self.outputs, self.waiting_trigger = state.memory, state.outputs, state.waiting_trigger
            self.first_fitting, self.verified_by = state.first_fitting, state.verified_by
            self.unsettled, self.offer = state.unsettled or {}, Offer(*state.offer) if state.offer else None
            self.burst, self.handover, self.failures = state.burst or [], state.handover, state.failures
        self.memory = self.engine.memory_schema.defaults | memory if self.key.kind == "session" else {}
        self.is_loaded = True
        if self.bookmark:
            self._return_to(self.bookmark)

    def _return_to(self, bookmark: Bookmark) -> None:
        if self.length > bookmark.length:
            bookmark.later_turns.append([bookmark.length, self.length])
        # A turn that ended as a repeated request may have changed the memory, but has not asked anything anew.
        is_asked_anew = self.outputs != bookmark.outputs and self.memory != bookmark.memory
        bookmark.has_moved_on |= is_asked_anew or self.waiting != bookmark.waiting
        self.memory, self._latest_memory = bookmark.memory, self.memory

    def stored_bookmark(self) -> tuple[Any, ...] | None:
        """The bookmark's fields, with what its run has changed since."""
        if (bookmark := self.bookmark) and (self.is_loaded or self.length):
            bookmark.memory, bookmark.waiting, bookmark.length = self.memory, self.waiting, self.length
        return astuple(bookmark) if bookmark else None

    def admit(self, run: "Run") -> None:
        """Refuse a guest who names a verified customer's id, which gives the same key."""
        if run.verified_customer and not run.trigger.is_open:
            self.verified_by = run.trigger.identity
        elif self.verified_by and run.is_guest:
            # A trigger that was renamed and changed in one deploy is not recognised, so consider all in the flow.
            known = run.graph.by_identity.get(self.verified_by)
            triggers = (
                [known] if known else [each for each in run.trigger.flow.nodes.values() if each.emits_request]
            )
            # If they are all open, the flow's author no longer distinguishes callers.
            if not all(getattr(each, "is_open", True) for each in triggers):
                raise HeadraceError("forbidden", "This id belongs to a customer who signs in. Use another.")

    async def load_turns(self, last: int | None = None) -> None:
        if self._stored_length and len(self.turns) < self.length:
            rows = await self.engine.store.find(TurnRow, *self.key, last=last)
            later = [range(*each) for each in self.bookmark.later_turns] if self.bookmark else ()
            hidden = self._removed.union(*later)
            self.turns = {
                row.number: unpack(row.messages) for row in rows if row.number not in hidden
            } | self.turns

    @property
    def messages(self) -> list[Message]:
        return [message for turn in self.turns.values() for message in turn]

    def append(self, messages: list[Message]) -> int:
        """Add a turn, and return its number."""
        self.length += 1
        self.put(self.length - 1, messages)
        return self.length - 1

    def put(self, number: int, messages: list[Message]) -> None:
        self.turns[number] = messages
        self._unsaved |= {number}
        if self._removed:
            self._removed -= {number}
        self.save()

    def remove(self, number: int) -> None:
        """Remove a turn.

        Later turns keep their numbers. The last turn's number is reused, so a window stays full.
        """
        self.length -= number == self.length - 1
        self.turns.pop(number, None)
        self._unsaved -= {number}
        self._removed |= {number}
        self.save()

    def remember(self, values: dict[str, Any], recompute: Callable[[str, Any], Any] | None = None) -> None:
        """Write to memory. Behind a bookmark, a later turn may have changed a field that this run now writes.

        Then `recompute` gives the field's value from its latest one. Without it, the two changes are merged.
        """
        check = self.engine.memory_schema.check
        check(within_limits(values))
        if (latest := self._latest_memory) is not None:
            stored = dict(values)
            for name, own in values.items():
                if (now := latest.get(name)) != (before := self.memory.get(name)):
                    stored[name] = recompute(name, now) if recompute else merged(before, own, now)
            check(within_limits(stored))
            self._latest_memory = latest | stored
        self.memory = self.memory | values
        self.keep()

    def note_unsettled(self, action: str, signature: str | None) -> None:
        """Record that an action's outcome is unknown, or with None that it is known."""
        others = {name: each for name, each in self.unsettled.items() if name != action}
        self.unsettled = others | {action: signature} if signature else others
        self.save()

    def keep(self) -> None:
        self.is_kept = True
        self.save()

    def save(self) -> None:
        if self.is_kept:
            self.engine.journal.touch(self)

    def checkpoint(self, journal: Journal) -> None:
        state = StoredState(
            self.memory if self._latest_memory is None else self._latest_memory,
            self.outputs,
            self.waiting_trigger,
            self.first_fitting,
            self.unsettled,
            self.verified_by,
            self.offer and [*self.offer],
            self.burst,
            self.handover,
            self.failures,
        )
        journal.put(
            ConversationRow(*self.key, self.engine.clock.now(), self.length, self.waiting, pack([*state]))
        )
        for number in self._unsaved:
            journal.put(TurnRow(*self.key, number, self.author, pack(self.turns[number])))
        for number in self._removed:
            journal.delete(TurnRow, *self.key, number)
        self._unsaved = frozenset()
