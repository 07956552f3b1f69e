import re
from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from headrace.common.values import map_leaves, to_text
from headrace.engine.step import Emit, Step
from headrace.flow.node import Node
from headrace.nodes.streams.shared.fields import path_field
from headrace.nodes.streams.shared.groups import Group, GroupedSettings
from headrace.nodes.streams.shared.paths import Path
from headrace.script.conditions import Condition
from headrace.script.scope import MISSING

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class DeadbandSettings(GroupedSettings):
    property: Path = path_field("payload")
    """The field to compare. A message without it is dropped."""
    key: Path | None = None
    """A field such as `topic`, to track each of its values separately."""
    gap: Annotated[str, StringConstraints(strip_whitespace=True, pattern=rf"^{_NUMBER} ?%?$")] | None = None
    """A number, or a share of the earlier value such as `5%`. Without it, any change of any value passes."""
    passes: Literal["above", "atLeast", "below", "atMost"] = "above"
    """How a change must compare with the gap. `below` and `atMost` filter out spikes."""
    compare_with: Literal["passed", "received"] = "passed"
    """Compare with the last value that passed, or with the last that was received."""
    initial: float | None = None
    """What the first value is compared with. Without it, the first passes."""
    skip_first: bool = False
    """Store the first value without passing it on."""
    reset: Condition | None = None
    """A message that meets this condition first clears its key's value, or all values if it has no key."""


class Deadband(Node[DeadbandSettings]):
    """Passes a message only if its value has changed, or has changed enough."""

    type_name = "deadband"
    category = "Streams"

    def run(self, step: Step) -> Any:
        settings, state, scope = self.settings, step.engine.state, f"deadband:{self.identity}"
        group = Group.of(step, settings.key, across_sessions=settings.across_sessions)
        value = settings.property.read(step.input)
        if settings.reset and settings.reset.is_true(step):
            for name in group.to_reset(state.scope(scope)):
                state.delete(scope, name)
        if settings.gap and value is not MISSING:
            value = _number(value)
        if value is MISSING:
            step.note = {
                "note": f"The message has no {'number in ' * bool(settings.gap)}{settings.property.source}."
            }
            return Emit()
        earlier = state.get(scope, group.name, MISSING if settings.initial is None else settings.initial)
        passes = earlier is MISSING or self._differs(value, earlier)
        if passes or settings.compare_with == "received":
            state.set(scope, group.name, value)
        return step.input if passes and not (earlier is MISSING and settings.skip_first) else Emit()

    def _differs(self, value: Any, earlier: Any) -> bool:
        written = self.settings.gap
        if written is None or (earlier := _number(earlier)) is MISSING:
            return not _is_same(value, earlier)
        gap = abs(earlier * float(written[:-1]) / 100) if written.endswith("%") else float(written)
        change = abs(value - earlier)
        holds = {
            "above": change > gap,
            "atLeast": change >= gap,
            "below": change < gap,
            "atMost": change <= gap,
        }
        return bool(holds[self.settings.passes])


def _is_same(one: Any, other: Any) -> bool:
    """Compare strictly, because in Python `True` equals 1."""

    def marked(leaf: Any) -> Any:
        return (leaf,) if isinstance(leaf, bool) else leaf

    return bool(one == other and map_leaves(one, marked) == map_leaves(other, marked))


def _number(value: Any) -> Any:
    """Read the number at the start of a value, because sensors also send text such as `21.5 °C`."""
    found = re.match(rf"\s*{_NUMBER}", to_text(value))
    return float(found[0]) if found else MISSING
