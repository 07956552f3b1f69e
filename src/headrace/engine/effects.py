"""An effect is any call outside the process. Each passes through one ordered chain of middleware."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from headrace.common.errors import HeadraceError
from headrace.config.policies import EffectPolicy
from headrace.script.scope import Scope

if TYPE_CHECKING:
    from headrace.engine.log import Record
    from headrace.engine.step import Step
    from headrace.flow.node import AnyNode

ENDS_THE_STEP = frozenset(
    {"stopped", "outcome_unknown", "budget_exceeded", "stale", "unavailable", "bad_memory", "crash_loop"}
)
"""Errors that a model must not be given the chance to work around."""

Once = tuple[str, str]
"""An effect's identity, and its rendered `onceKey`."""


@dataclass(frozen=True)
class Effect:
    kind: str
    """`model`, `tool`, `request`, `publish` and so on."""
    name: str
    arguments: Any
    """For the trace, and for a person who has to say whether it happened."""
    call: Callable[[str], Awaitable[Any]]
    """Takes the idempotency key, and raises HeadraceError when it fails."""
    policy: EffectPolicy
    only_reads: bool = False
    """It changes nothing, so it may be repeated or abandoned, and it also runs in shadow mode."""
    default_timeout: float | None = None
    scope: Scope | None = None
    """The scope for `onceKey`, if it has more names than the step's."""
    is_inside_action: bool = False
    """An action in progress makes this effect, so it runs even if the run has been halted."""
    destination: str | None = None
    """The host, broker or server that is called, for the limit on concurrent calls. Defaults to `name`."""
    node: "AnyNode | None" = None
    """The node whose settings define the effect, if that node is attached to the step's node."""
    runs_project_code: bool = False
    identity: str | None = None
    """What its `onceKey`s are stored under, if that is not `name`."""
    parts_may_have_acted: Callable[[], bool] | None = None
    """Set for a composite effect, which is made of further effects that are recorded one by one."""
    is_part: bool = False
    """The effect is part of a composite effect, so its arguments mean nothing by themselves."""

    @property
    def is_repeatable(self) -> bool:
        return self.only_reads or self.policy.idempotent


class EffectCall(Struct):
    """One effect of one step, on its way through the chain."""

    step: "Step"
    key: str
    """The effect's key in the run's log."""
    effect: Effect
    once: Once | None = None
    idempotency_key: str = ""

    @property
    def record(self) -> "Record | None":
        return self.step.run.latest.get(self.key)

    @property
    def is_concluded(self) -> bool:
        return (record := self.record) is not None and record.phase in ("done", "failed")

    @property
    def is_outcome_open(self) -> bool:
        """Whether it was started, and it is not known how it ended."""
        return (record := self.record) is not None and record.phase in ("started", "unknown")

    @property
    def tries(self) -> int:
        """The number of the try that is under way, or that comes next."""
        record = self.record
        is_numbered = record and record.phase in ("started", "cleared") and record.data
        return int(record.data.get("try", 1)) if record and is_numbered else 1

    @property
    def was_reused(self) -> bool:
        """Whether the effect got an earlier result, so that nothing was sent."""
        records = reversed(self.step.run.records)
        starts = (data for key, phase, _, data in records if (key, phase) == (self.key, "started"))
        return "reused" in next(starts, ())

    def render_once(self) -> Once | None:
        template = self.effect.policy.once_key
        return (self.identity, template.render(self.effect.scope or self.step)) if template else None

    @property
    def identity(self) -> str:
        """A stable name for what the effect does.

        One that is named after its node keeps it through a rename.
        """
        node = self.step.node
        return node.identity if self.effect.name == node.id else self.effect.identity or self.effect.name


Handler = Callable[[EffectCall], Awaitable[Any]]
Middleware = Callable[[Handler, EffectCall], Awaitable[Any]]
"""A middleware returns the effect's result, usually by awaiting the next handler."""


class Stage(IntEnum):
    """The places in the chain, outermost first. Those before `JOURNAL` also run when a step is replayed."""

    PERMISSION = 0
    """Applies `allowIf` and `confirm`."""
    REPEATS = 1
    """Refuses an action that an earlier turn or a failed step has already attempted."""
    COMPOSITE = 2
    """Carries out an effect that is made of further effects, such as a browser task."""
    GUARDS = 3
    ONCE = 4
    JOURNAL = 5
    """Records the attempt and its outcome. It is the only stage that retries, and calls the later ones each time."""
    LEASE = 6
    """A cluster's worker confirms that it still holds the run's lease."""
    STUB = 7
    """Shadow mode and scenario tests return a result without making the call."""


def perform(call: EffectCall, chain: Mapping[int, Middleware]) -> Awaitable[Any]:
    handler: Handler = _call_for_real
    for stage in sorted(chain, reverse=True):
        handler = partial(chain[stage], handler)
    return handler(call)


def _call_for_real(call: EffectCall) -> Awaitable[Any]:
    return call.effect.call(call.idempotency_key)


class RecordedError(HeadraceError):
    """A failure that the log holds, under the keys in `records`, and that comes back on every replay."""

    def __init__(self, failure: Mapping[str, Any], records: tuple[str, ...]) -> None:
        super().__init__(**failure)
        self.failure = dict(failure)
        self.records = records


def stopped() -> HeadraceError:
    return HeadraceError("stopped", "The run was cancelled, or failed elsewhere.")
