"""One visit to a node: its input, the names that its templates see, and all that it may do."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.engine import budget, chats, effects, facts, histories, names, slow_scripts, speech
from headrace.engine.chats import Chat, Citation
from headrace.engine.clock import is_misdated
from headrace.engine.conversation import Conversation
from headrace.engine.log import Entry, Record, Reply
from headrace.engine.run_lock import RunLock
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode
from headrace.script.javascript import Outcome, Script
from headrace.script.scope import BUILT_IN_NAMES, CUSTOMER, MISSING, WithBody
from headrace.store.rows import Status
from headrace.tools.events import Event, MessageEvent

if TYPE_CHECKING:
    from headrace.engine.core import Engine
    from headrace.engine.frame import Frame
    from headrace.engine.run import Run
    from headrace.engine.trigger import AnyTrigger

T = TypeVar("T")


class Emit:
    """Return this from `run` to use other ports than `main`, or to send several values or none."""

    def __init__(self, *sends: tuple[str, Any]) -> None:
        self.sends = sends


class Overlay(Struct, gc=False):
    """Return this from `run` to emit the input with these fields merged over it.

    Only they are stored again.
    """

    fields: dict[str, Any]


class Go(Struct, gc=False):
    """A choice of the next nodes. `carried` is what the choice has already computed for them."""

    nodes: Sequence[AnyNode] = ()
    carried: Any = None
    port: str | None = None
    """If set, the run continues from this output of the nodes, without running them."""


class Origin(Protocol):
    """How a run began. The fields are explained in `Run`."""

    trigger: "AnyTrigger"
    input: Any
    has_named_session: bool
    verified_customer: str | None
    history: str | None
    deadline: float | None
    chat: Chat | None
    has_routed: bool


class Step(Struct, eq=False):
    """One visit to a node.

    An async step that is interrupted starts again from its top, and its finished effects return at once. What
    it changes after its last `await` commits together with its output. Make earlier changes in `recall`.
    """

    run: "Run"
    frame: "Frame"
    """Only the engine uses `run` and `frame`. Nodes use the members below."""
    node: AnyNode
    source: int
    """The position in the run's log of the entry that is this step's input."""
    input: Any
    visit: int
    port: str | None = None
    """Set if the step does not run its node, and only chooses among the edges of this output."""
    carried: Any = None
    is_under_way: bool = False
    """An async step that has begun.

    It resumes after a restart even in a halted run, so that it can clean up.
    """
    started: float = 0.0
    note: Any = None
    """Shown in the trace."""
    prepared: dict[tuple[Script, str], Outcome] | None = None
    """The outcomes of the step's slow scripts, by script and arguments."""
    conversation: Conversation | None = None
    """Set if a model chooses this step's actions: the conversation in which it does so."""
    results_before: dict[str, Any] | None = None
    """For a batch's step: the tools' results from outside the batch, once an item's rule has needed them."""

    @property
    def engine(self) -> "Engine":
        return self.run.engine

    @property
    def session(self) -> Conversation:
        return self.run.session

    @property
    def graph(self) -> Graph:
        """The version of the flows that its run began on."""
        return self.run.graph

    @property
    def run_id(self) -> int:
        return self.run.id

    @property
    def origin(self) -> Origin:
        return self.run

    @property
    def is_in_branch(self) -> bool:
        """Whether the step runs for a batch item or a tool call, so that its output goes to a node, not the user."""
        return self.frame.parent is not None

    @property
    def branch_key(self) -> str:
        """The key of the step's branch. It is empty outside a branch."""
        return self.frame.key

    @property
    def is_in_chat(self) -> bool:
        """Whether the user may write again while this step waits for staff, and should then be answered."""
        return self.run.is_chat_turn or not (
            self.run.trigger.is_unattended or self.model_conversation is None
        )

    @property
    def is_run_working(self) -> bool:
        """Whether the run is taking steps or making calls, as opposed to waiting or having ended."""
        return bool(self.run.busy) and not (self.run.has_ended or self.run.is_detached)

    @property
    def is_streamed(self) -> bool:
        return self.run.listener is not None

    @property
    def is_cancelled(self) -> bool:
        return self.run.is_cancelled

    @property
    def waits_for_operator(self) -> bool:
        return self.run.status != "running"

    @property
    def is_recovering(self) -> bool:
        """Whether the run was interrupted by a crash, and has made no progress since."""
        return self.run.recoveries > 0

    @property
    def is_unloaded(self) -> bool:
        """Whether the run has left memory. This step then starts again when the run is loaded."""
        return self.run.is_detached

    @property
    def source_entry(self) -> Entry:
        """The entry of the run's log that is this step's input."""
        return Entry._make(self.run.entries[self.source])

    @property
    def ready_since(self) -> float:
        """When the step before this one started. Unlike `started`, this stays the same after a restart."""
        return self.source_entry.started

    @property
    def log_length(self) -> int:
        return len(self.run.entries)

    def log_entry(self, position: int) -> tuple[Entry, Any]:
        """An entry of the run's log, and its output."""
        return Entry._make(self.run.entries[position]), self.run.values[position]

    def key(self, name: str) -> str:
        """The log key for something that this visit does. It is the same after a restart."""
        return f"{self.frame.key}{self.node.id}#{self.visit}:{name}"

    def effect(self, name: str, effect: effects.Effect) -> Awaitable[Any]:
        """Perform an effect, the only way to call outside the process.

        `name` must be unique in this visit.
        """
        chain = self.engine.middleware | self.run.graph.middleware
        return effects.perform(effects.EffectCall(self, self.key(name), effect), chain)

    @property
    def is_chosen_by_model(self) -> bool:
        caller = self.frame.caller
        return self.conversation is not None or (caller is not None and caller.is_chosen_by_model)

    @property
    def model_conversation(self) -> Conversation | None:
        """The stored conversation whose model has chosen this step's actions. A history outlasts a session."""
        own = self.conversation if self.conversation and self.conversation.is_kept else None
        if own and own.key.kind == "history":
            return own
        return (self.frame.caller.model_conversation if self.frame.caller else None) or own

    def history(self, memory: AnyNode) -> AbstractAsyncContextManager[Conversation]:
        """Lock and load the history that a memory node names for this run."""
        return histories.locked(self, memory, histories.identify(self, memory))

    def recall(self, name: str, compute: Callable[[], T]) -> T:
        """Call `compute` once. After a restart, its value comes back without another call."""
        key = self.key(name)
        value: T = (self.run.latest.get(key) or self.run.record(key, "noted", compute())).data
        return value

    def record(self, name: str, value: Any, *, prefix: str | None = None) -> None:
        """Keep a value in the run's log. With an earlier visit's `key` as `prefix`, several visits share it."""
        self.run.record(prefix + name if prefix else self.key(name), "noted", value)

    def recorded(self, name: str, *, prefix: str | None = None) -> Record | None:
        """The latest record of the effect or value with this name."""
        return self.run.latest.get(prefix + name if prefix else self.key(name))

    def records_under(self, prefix: str) -> Iterator[Record]:
        """The latest record of each of this visit's names that starts with `prefix`."""
        start = self.key(prefix)
        return (record for key, record in self.run.latest.items() if key.startswith(start))

    def forget(self, failure: effects.RecordedError) -> None:
        """Have the effects behind this failure tried again when the step next comes to them."""
        for key in failure.records:
            self.run.record(key, "cleared")

    async def commit(self) -> None:
        """Wait until all changes so far are on disk."""
        await self.run.journal.commit()

    def run_again(self, carried: Any) -> None:
        """Have the node visited once more with the same input. That step finds `carried` on itself."""
        self.frame.add(self.node, self.source, carried=carried)

    def new_lock(self) -> RunLock:
        """A lock for work that this step runs concurrently."""
        return RunLock(self.run)

    @asynccontextmanager
    async def cancellable(self, name: str) -> AsyncIterator[None]:
        """Wrap a wait that changes nothing, so that cancelling the run ends it."""
        key, waits = self.key(name), self.run.cancellable_calls
        self.raise_if_stopped()
        try:
            async with asyncio.timeout(None) as waits[key]:
                yield
        except TimeoutError:
            raise effects.stopped() from None
        finally:
            del waits[key]

    @contextmanager
    def before_parking(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call back whenever the whole run starts to wait for an operator, or for a long time."""
        self.run.before_parking.append(callback)
        try:
            yield
        finally:
            self.run.before_parking.remove(callback)

    def raise_if_stopped(self) -> None:
        """Raise if the run has failed or been cancelled."""
        if self.frame.error:
            raise effects.stopped()

    async def sleep(self, name: str, seconds: float) -> None:
        """Wait, across restarts too. A long wait takes the run out of memory."""
        now, key = self.engine.clock.now, self.key(f"{name}.until")
        if key not in self.run.latest or is_misdated(self.run.latest[key].at, now()):
            self.run.record(key, "noted", now() + seconds)
        while now() < (until := self.run.latest[key].data):
            await self.pause(self.key(name), "running", until)

    async def pause(
        self, key: str, status: Status, until: float | None = None, *, yields_session: bool = False
    ) -> None:
        """Wait until `run.wake(key)` or the time given. To wait for a later message, yield the session to it."""
        self.raise_if_stopped()
        await self.run.wait(key, status, until, yields_session=yields_session)

    @asynccontextmanager
    async def lock(self, *key: Hashable) -> AsyncIterator[None]:
        """Hold a lock across runs. It is released once this step's changes are on disk."""
        run, locks = self.run, self.engine.locks
        # The run's own tasks queue here first, so that the run can park while one of them holds the lock.
        run_lock = run.run_locks.setdefault(key, RunLock(run))
        if run_lock.holder and self.frame.key.startswith(run_lock.holder):
            message = "The step that called this one holds the same history or onceKey. Give each its own."
            raise HeadraceError("conflict", message)
        async with run_lock:
            run_lock.holder = self.key("")
            if locks.is_held(key):
                run.note_progress()
            await locks.acquire(key)
            try:
                yield
            finally:
                run.journal.after_commit(lambda: locks.release(key))

    def say(
        self,
        text: str,
        *,
        provisional: bool = False,
        choices: Sequence[str] = (),
        citations: Sequence[Citation] = (),
        files: Sequence[Attachment] = (),
    ) -> int | None:
        """Answer the user. A provisional answer is replaced by whatever the run says next.

        Call it after the step's last `await`, so that it is said once. Returns the id of the chat's message, if any.
        """
        id = None
        if provisional:
            speech.say_provisionally(self.run, text, citations)
        else:
            text, id = speech.say(self.run, text, choices, citations, files)
        self.run.notify(Event.AI_MESSAGE, MessageEvent, node=self.node.name, message=text)
        self.stream_event("message", text=text)
        return id

    def post(self, chat: Chat, text: str, files: Sequence[Attachment] = ()) -> int:
        """Send a message to any chat, once this step's changes are on disk. Returns its id."""
        return chats.post(self.run, chat, {"text": text}, files, since=self.run.now())

    def withdraw_answer(self) -> None:
        """Take back the provisional answer, if there is one."""
        speech.withdraw_provisional(self.run)

    def replace_input(self, input: Any) -> None:
        """For a trigger: have the run go on as if this had been its input."""
        run, now = self.run, self.run.now()
        self.source, self.input, run.input = len(run.entries), input, input
        run.entries.append(("input", self.node.id, "", 0, 0, None, (input,), now, now, None))
        run.values.append(input)

    def skip_turn(self, note: str, notice: speech.Notice | None = None) -> Emit:
        """For a trigger: return this to end the run, and leave the conversation waiting where it is."""
        self.note, self.run.keeps_wait, self.run.owed_notice = {"note": note}, True, notice
        return Emit()

    @property
    def has_later_input(self) -> bool:
        """Whether a newer run waits for its turn in the session."""
        return self.engine.dispatcher.queues[self.session.key][-1] > self.run.id

    def stream_to(self, listener: Callable[[dict[str, Any]], None]) -> None:
        """Stream the rest of the run, until it leaves memory."""
        self.run.listener = listener

    @property
    def has_responded(self) -> bool:
        return self.run.reply is not None

    def respond(self, reply: Reply) -> None:
        """Set the HTTP response for the run's caller."""
        self.run.reply = reply

    def stream_event(self, type: str, **fields: Any) -> None:
        """Send an event to a caller who is streaming this run."""
        if self.run.listener:
            self.run.listener({"type": type, "node": self.node.name, **fields})

    def spend(self, tokens: int, cost: float | None) -> None:
        self.run.tokens += tokens
        self.run.cost += cost or 0
        self.run.unpriced += cost is None
        budget.charge(self, tokens=tokens, usd=cost)

    def note_cache_use(self, tokens: int, saved: float) -> None:
        self.run.cached += tokens
        self.run.saved += saved

    def lookup(self, name: str) -> Any:
        if name != "input":
            value = names.built_in(self, name) if name in BUILT_IN_NAMES else self.frame.output(name)
            is_customer = name == CUSTOMER and value is MISSING and name not in self.node.flow.nodes
            return self.customer if is_customer else value
        input = self.input
        if input is self.run.input and self.run.trigger.emits_request:
            return WithBody.of(input)
        return WithBody.of(input) if self.frame.parent and names.follows_a_webhook(self) else input

    @property
    def customer(self) -> dict[str, Any]:
        """Whom the run is for, as templates and tools see it. It has no `id` if that is nobody in particular."""
        return names.customer(self.run)

    async def load_facts(self) -> None:
        """Read `customer.memory` again, because staff or another run may have changed it."""
        await facts.load(self.run)

    def set_fact(self, name: str, value: str | None) -> None:
        """Change `customer.memory` for a model. None removes the fact."""
        facts.set_by_model(self.run, name, value)

    def from_caller(self, name: str) -> bool:
        value = self.input if name == "input" else self.lookup(name)
        return value is self.run.input and self.run.trigger.emits_request

    def reference(self, source: str, name: str) -> str:
        return self.engine.secrets.look_up(source, name)

    def sealed_reference(self, source: str, name: str) -> str:
        return self.engine.secrets.sealed_reference(source, name)

    def call_script(self, script: Script, arguments: str) -> Outcome:
        return slow_scripts.call_script(self, script, arguments)
