"""The format of a file in a project's evals folder."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from headrace.config.document import Location
from headrace.config.models import ModelNames
from headrace.config.settings import Duration, Settings
from headrace.testing.scenario import (
    Expectation,
    OneOrMore,
    ScenarioStep,
    Setup,
    Stubs,
    Words,
    short_for,
)

MAX_CASES = 10_000
Repeat = Annotated[int, Field(ge=1, le=100)]
Concurrency = Annotated[int, Field(ge=1, le=64)]
Decision = Literal["approve", "reject"]


class Simulation(Settings):
    instructions: Words
    """Who the customer is, what they know, and what they want."""
    max_turns: int = Field(default=8, ge=1, le=100)
    """The most messages that they write."""
    fields: dict[str, Any] = Field(default_factory=dict)
    """More fields to send with each message."""


class Conversations(Settings):
    """Picks stored conversations of the evaluation's trigger."""

    last: int = Field(default=20, ge=1, le=1000)
    session: str | None = None
    customer: str | None = None
    max_turns: int = Field(default=20, ge=1, le=1000)
    """How many turns of each to replay, from its start."""
    same: OneOrMore[Literal["path", "calls", "response"]] = Field(default_factory=list)
    """What must be as it was in each turn. The judge compares a response, by its meaning."""


class CaseSettings(Settings):
    name: str | None = None
    description: str | None = None
    send: Any = None
    """The trigger's input. Text is sent as a chat message."""
    steps: list[ScenarioStep] = Field(default_factory=list)
    """Several turns, as in a scenario."""
    simulate: Annotated[Simulation, short_for("instructions")] | None = None
    """A model plays the customer, after `send` or `steps` if there are any."""
    customer: str | None = None
    stubs: Stubs = Field(default_factory=dict)
    approvals: Decision | None = None
    """Decide every approval this way. By default they stay pending."""
    expect: Expectation | None = None
    """Compared with the whole conversation."""

    @property
    def inputs(self) -> set[str]:
        return self.model_fields_set & {"send", "steps", "simulate"}

    @model_validator(mode="after")
    def _require_input(self) -> Self:
        if not self.inputs:
            raise ValueError('a case needs "send", "steps" or "simulate"')
        if {"send", "steps"} <= self.inputs:
            raise ValueError('write "send" as the first of the "steps"')
        if "steps" in self.inputs and not self.steps:
            raise ValueError('"steps" is empty')
        if any(step.model for step in self.steps):
            raise ValueError('an evaluation asks the real model, so a step cannot script "model"')
        return self

    def expectations(self) -> Iterator[tuple[Location, Expectation]]:
        yield from ((("steps", index, "expect"), s.expect) for index, s in enumerate(self.steps) if s.expect)
        if self.expect:
            yield ("expect",), self.expect


class CaseFile(Settings):
    file: str
    """A CSV or JSON Lines file in the evals folder."""


class StoredCases(Settings):
    conversations: Conversations
    stubs: Stubs = Field(default_factory=dict)
    """They take the place of the recorded results."""
    expect: Expectation | None = None

    @model_validator(mode="after")
    def _refuse_real_calls(self) -> Self:
        if "real" in self.stubs.values():
            raise ValueError(
                "a stored conversation is about a real customer, so none of its calls can be real"
            )
        return self


class EvaluationSettings(Setup):
    timers: bool = False
    threshold: float = Field(default=1, ge=0, le=1)
    """The share of trials that must pass."""
    repeat: Repeat = 1
    """How many trials each case gets."""
    concurrency: Concurrency = 4
    """How many trials run at once."""
    timeout: Annotated[Duration, Field(gt=0)] = 600
    """For one trial."""
    simulator: ModelNames | None = None
    """The model that plays the customer. Defaults to the project's."""
    approvals: Decision | None = None
    expect: Expectation | None = None
    """For every case, besides its own."""
    cases: Annotated[
        list[Any], BeforeValidator(lambda one: [{"file": one}] if isinstance(one, str) else one)
    ] = Field(min_length=1)
    """Each is a case, a `file` of cases, or stored `conversations`."""
