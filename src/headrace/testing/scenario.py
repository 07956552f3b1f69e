"""The format of a scenario in a project's tests folder."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from headrace.config.models import ModelNames
from headrace.config.settings import Duration, JsonSchema, Settings
from headrace.store.rows import Status

T = TypeVar("T")
OneOrMore = Annotated[list[T], BeforeValidator(lambda one: one if isinstance(one, list) else [one])]
Words = Annotated[str, Field(min_length=1)]


def short_for(field: str) -> BeforeValidator:
    """Lets a plain value stand for an object that has only this field."""
    return BeforeValidator(lambda given: given if isinstance(given, dict) else {field: given})


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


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

    when: dict[str, Any] | None = None
    """Answer every call that has at least these arguments. Such a stub is not used up."""
    result: Any = None
    memory: dict[str, Any] | None = None
    cut_off: bool = False
    """With `error`: nobody knows whether it happened."""


Stubs = dict[str, Stub | list[Stub] | Literal["real"]]


class Citation(Settings):
    source: str
    title: str | None = None
    page: int | None = None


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
    reply: dict[str, Any] | None = None
    """The webhook's `statusCode` and `body`."""
    memory: dict[str, Any] | None = None
    contains: OneOrMore[Words] = Field(default_factory=list)
    """Text that the response holds, in any letter case."""
    excludes: OneOrMore[Words] = Field(default_factory=list)
    """Text that it does not hold."""
    matches: OneOrMore[Annotated[Words, AfterValidator(_check_pattern)]] = Field(default_factory=list)
    """Regular expressions that are found in it."""
    json_schema: JsonSchema | None = Field(default=None, alias="schema")
    """A JSON Schema for the webhook's reply, or else the response, or else the run's output."""
    called: OneOrMore[Annotated[Call, short_for("call")]] = Field(default_factory=list)
    """Calls that were made, in any order and among any others."""
    not_called: OneOrMore[Annotated[Call, short_for("call")]] = Field(default_factory=list)
    route: OneOrMore[str] = Field(default_factory=list)
    """Nodes that ran in this order, among any others."""
    avoids: OneOrMore[str] = Field(default_factory=list)
    """Nodes that did not run."""
    cites: OneOrMore[Annotated[Citation, short_for("source")]] | None = None
    """Sources among the citations. An empty list means that there are no citations."""
    judge: OneOrMore[Words] = Field(default_factory=list)
    """Statements that a judging model must find true. A scripted scenario does not ask it."""

    @property
    def allows_failure(self) -> bool:
        return self.status in ("failed", "uncertain") or bool(self.error)

    @property
    def checks_words(self) -> bool:
        has_body = "body" in (self.reply or {})
        return any((self.response, has_body, self.contains, self.matches, self.json_schema, self.judge))


class Reading(Settings):
    topic: str
    payload: Any = None
    retain: bool = False


class Resolution(Settings):
    happened: bool
    result: Any = None


ACTIONS = ("send", "mqtt", "approve", "reject", "resolve", "cancel", "advance", "staff", "hand_back")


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
    mqtt: OneOrMore[Reading] = Field(default_factory=list)
    approve: Literal[True] | dict[str, Any] = True
    """The oldest pending approval, or the one with these arguments."""
    reject: Literal[True] | dict[str, Any] = True
    resolve: Resolution | None = None
    cancel: Literal[True] = True
    advance: Duration = 0
    staff: str = ""
    """What staff write to the customer during a hand-over."""
    hand_back: Literal[True] | str = True
    """End the hand-over. Text is a note for the model."""
    model: list[Annotated[Answer, short_for("text")]] = Field(default_factory=list)
    stubs: Stubs = Field(default_factory=dict)
    expect: Expectation | None = None

    @property
    def action(self) -> str:
        return next(name for name in ACTIONS if name in self.model_fields_set)

    @model_validator(mode="after")
    def _require_one_action(self) -> Self:
        if len(self.model_fields_set.intersection(ACTIONS)) != 1:
            raise ValueError(f"a step needs exactly one of {', '.join(map(to_camel, ACTIONS))}")
        return self


class Setup(Settings):
    """What scenarios and evaluations both say about their sandbox."""

    name: str | None = None
    trigger: str | None = None
    """Where `send` goes, if the project has several triggers."""
    session: str = "scenario"
    now: datetime | None = None
    """What the clock shows at the start."""
    timers: bool = True
    """Turn this off to keep schedules and state cycles from firing."""
    stubs: Stubs = Field(default_factory=dict)
    judge: ModelNames | None = None
    """The judging model. Defaults to the project's."""


class ScenarioSettings(Setup):
    steps: list[ScenarioStep] = Field(min_length=1)
