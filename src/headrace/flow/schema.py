"""The parts of a flow file: the flow's own settings, its edges, and what every node has."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PlainValidator, StringConstraints, model_validator

from headrace.common import limits
from headrace.config.policies import EffectPolicy, Permission
from headrace.config.settings import Duration, JsonSchema, Settings
from headrace.script.conditions import Condition
from headrace.script.templates import Prompt

END = "__end__"
Handle = Literal["memory", "model", "tool", "knowledge"]
Example = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.EXAMPLE_LENGTH)
]
HANDLES: tuple[Handle, ...] = get_args(Handle)


class NodeSettings(Settings):
    type: str
    name: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^/]+$", max_length=200)]
    """Unique in its flow. Edges and templates refer to it."""
    display_name: str | None = None
    """What the editor shows."""
    human_in_the_loop: bool = False
    """After this node, wait for the user's next message."""
    can_stay_on_node: bool = False
    """Run this node again if none of its conditions holds."""


class AttachableSettings(Permission, NodeSettings):
    description: str | None = None
    """When it is attached as a tool: what the model is told about it."""
    input_schema: JsonSchema | None = None
    """When it is attached as a tool: its arguments. By default, each `input.x` that its settings mention."""


class EffectSettings(EffectPolicy, AttachableSettings):
    into: str | None = None
    """Emit the input with the result under this field, instead of the result alone."""


def _condition(written: Any) -> Condition | str | None:
    if written is None:
        return None
    return "else" if str(written).strip().lower() == "else" else Condition(written)


class EdgeSettings(Settings):
    source: str
    target: str
    type: Literal["stepForward", "logicalCondition", "promptCondition", Handle] = "stepForward"
    port: str = "main"
    """Which of the source's outputs this edge leaves from."""
    condition: Annotated[Condition | Literal["else"] | None, PlainValidator(_condition, Condition)] = None
    """JavaScript, or `else` for when no other condition holds."""
    prompt: Prompt | None = None
    """When a model should choose this edge."""
    examples: list[Example] | None = None
    """Messages that should take this edge. One that clearly matches them needs no model call."""

    @property
    def handle(self) -> Handle | None:
        """What the edge attaches its source as, if it carries no data."""
        return next((handle for handle in HANDLES if handle == self.type), None)

    @model_validator(mode="before")
    @classmethod
    def _infer_type(cls, given: Any) -> Any:
        if (
            isinstance(given, dict)
            and "type" not in given
            and given.keys() & {"condition", "prompt", "examples"}
        ):
            return given | {"type": "logicalCondition" if "condition" in given else "promptCondition"}
        return given

    @model_validator(mode="after")
    def _require_what_the_type_needs(self) -> Self:
        needed = {"logicalCondition": "condition", "promptCondition": "prompt"}.get(self.type)
        if self.condition == "else" and needed:
            needed = "condition"
        for field in ("condition", "prompt"):
            if (getattr(self, field) is None) == (field == needed):
                raise ValueError(
                    f'a {self.type} edge {"needs a" if field == needed else "takes no"} "{field}"'
                )
        if self.examples and needed != "prompt":
            raise ValueError('only a promptCondition edge with a "prompt" takes "examples"')
        return self


class Budget(Settings):
    model_calls: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    usd: float | None = Field(default=None, ge=0)
    per: Annotated[Duration, Field(gt=0)] = 86400
    """The length of the sliding window."""
    each: Literal["flow", "customer"] = "flow"
    """Whether the flow has this budget in all, or each of its customers has one."""


def _as_list(written: Any) -> Any:
    return [written] if isinstance(written, dict) else written


class FlowSettings(Settings):
    name: str | None = None
    """Defaults to the file's stem."""
    id: str | None = None
    """Kept for files from other systems. Headrace knows a flow by its file's stem."""
    description: str | None = None
    nodes: list[Any] | None = None
    edges: list[Any] | None = None
    layout: dict[str, tuple[float, float]] | None = None
    """Where the editor draws each node."""
    budget: Annotated[list[Budget] | None, BeforeValidator(_as_list, Budget | list[Budget])] = None
    """The most that this flow may spend on models. In a list, every budget must hold."""
    max_steps: int | None = Field(default=None, ge=1)
    """Steps that one run may take. The default is 1,000 more than the project has nodes."""
