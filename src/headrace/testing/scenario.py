"""The format of a scenario in a project's tests folder."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from headrace.config.settings import Duration, Settings
from headrace.store.rows import Status


class Scripted(Settings):
    node: str | None = None
    """Only for this node, where branches ask side by side."""
    branch: str | None = None
    """Only inside this branch, such as one item of a batch."""
    error: str | None = None
    """Fail with this message."""
    code: str | None = None
    details: dict[str, Any] = Field(default_factory=dict)


class Call(Settings):
    call: str
    """A tool's name, or the name of a node with an effect."""
    arguments: Any = None


class Answer(Scripted):
    """What the model says. Text alone stands for `text`."""

    text: str = ""
    route: str | None = None
    """Choose the edge to this node, or `none`."""
    call: str | None = None
    arguments: dict[str, Any] | str = Field(default_factory=dict)
    """For `route` or `call`."""
    calls: list[Call] = Field(default_factory=list)


class Stub(Scripted):
    """What a tool or request returns."""

    result: Any = None
    memory: dict[str, Any] | None = None
    cut_off: bool = False
    """With `error`: nobody knows whether it happened."""


Stubs = dict[str, Stub | list[Stub] | Literal["real"]]


class Expectation(Settings):
    """Objects match if they have at least the fields given. Lists must match whole."""

    path: list[str] | None = None
    """The nodes that ran since the last `expect`."""
    outputs: dict[str, Any] | None = None
    """The latest output of nodes, by name."""
    calls: list[Call] | None = None
    """The tool calls, requests and publishes since the last `expect`."""
    model_calls: int | None = None
    status: Status | None = None
    error: dict[str, Any] | None = None
    response: str | None = None
    contains: Annotated[
        list[str], BeforeValidator(lambda text: text if isinstance(text, list) else [text])
    ] = Field(default_factory=list)
    """Text that the response holds, in any letter case."""
    reply: dict[str, Any] | None = None
    """The webhook's `statusCode` and `body`."""
    memory: dict[str, Any] | None = None


class Reading(Settings):
    topic: str
    payload: Any = None
    retain: bool = False


class Resolution(Settings):
    happened: bool
    result: Any = None


ACTIONS = ("send", "mqtt", "approve", "reject", "resolve", "cancel", "advance")


class ScenarioStep(Settings):
    """One step of a scenario: an action, the scripted model answers and stubs for it, and the expected result."""

    send: Any = None
    """A trigger's input. For a webhook, the body."""
    trigger: str | None = None
    session: str | None = None
    customer: str | None = None
    """Whom the run is for, in place of what the trigger would work out."""
    request: dict[str, Any] = Field(default_factory=dict)
    """A webhook's `query`, `headers` and `auth`."""
    mqtt: Annotated[list[Reading], BeforeValidator(lambda one: one if isinstance(one, list) else [one])] = (
        Field(default_factory=list)
    )
    approve: Literal[True] | dict[str, Any] = True
    """The oldest pending approval, or the one with these arguments."""
    reject: Literal[True] | dict[str, Any] = True
    resolve: Resolution | None = None
    cancel: Literal[True] = True
    advance: Duration = 0
    model: list[
        Annotated[Answer, BeforeValidator(lambda said: said if isinstance(said, dict) else {"text": said})]
    ] = Field(default_factory=list)
    stubs: Stubs = Field(default_factory=dict)
    expect: Expectation | None = None

    @property
    def action(self) -> str:
        return next(name for name in ACTIONS if name in self.model_fields_set)

    @model_validator(mode="after")
    def _require_one_action(self) -> Self:
        if len(self.model_fields_set.intersection(ACTIONS)) != 1:
            raise ValueError(f"a step needs exactly one of {', '.join(ACTIONS)}")
        return self


class ScenarioSettings(Settings):
    name: str | None = None
    trigger: str | None = None
    """Where `send` goes, if the project has several triggers."""
    session: str = "scenario"
    now: datetime | None = None
    """What the clock shows at the start."""
    timers: bool = True
    """Turn this off to keep schedules and state cycles from firing."""
    stubs: Stubs = Field(default_factory=dict)
    steps: list[ScenarioStep] = Field(min_length=1)
