"""A probe is the checks for one thing that a project reaches, such as a model or a broker."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from headrace.common.errors import HeadraceError
from headrace.config.knowledge import declared_collections
from headrace.config.problems import Problem
from headrace.engine.core import Engine
from headrace.flow.graph import Graph
from headrace.project.folder import Project
from headrace.tools.toolbox import Toolbox

Status = Literal["ok", "warning", "fault"]


@dataclass
class Spend:
    calls: int = 0
    tokens: int = 0
    cost: float = 0
    """In US dollars, for the calls whose price is known."""
    unpriced_calls: int = 0

    def add(self, tokens: int, cost: float | None) -> None:
        self.calls += 1
        self.tokens += tokens
        self.cost += cost or 0
        self.unpriced_calls += cost is None


@dataclass(frozen=True)
class Context:
    project: Project
    graph: Graph
    problems: list[Problem]
    toolbox: Toolbox
    engine: Engine
    """It has an empty database of its own, and runs no flow."""
    seconds: float
    """The usual deadline of a check."""
    may_download: bool
    spend: Spend = field(default_factory=Spend)

    @property
    def collections(self) -> list[str]:
        project = self.project
        return declared_collections(project.root, project.settings.knowledge, self.graph.nodes.values())


class InconclusiveError(Exception):
    """A check cannot tell whether the thing works. This is a warning."""


@dataclass(frozen=True)
class Check:
    name: str
    attempt: Callable[[], Awaitable[str | None]]
    """Raises if it fails, and may return what it has learned."""
    fix: str
    seconds: float | None
    is_needed: bool = True
    """If not, its failure is only a warning."""
    is_prerequisite: bool = False
    """If it fails, the later checks are left out, because they would fail for the same reason."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str | None
    fix: str | None
    seconds: float


@dataclass(frozen=True)
class Probe:
    kind: str
    name: str
    checks: Sequence[Check]
    used_by: Sequence[str] = ()

    async def run(self, scrub: Callable[[str | None], str | None]) -> list[Finding]:
        findings = []
        for check in self.checks:
            started = time.monotonic()
            status, message, fix = await _judge(check)
            seconds = round(time.monotonic() - started, 3)
            findings.append(Finding(check.name, status, scrub(message), scrub(fix), seconds))
            if check.is_prerequisite and status != "ok":
                break
        return findings


async def _judge(check: Check) -> tuple[Status, str | None, str | None]:
    fix = check.fix
    try:
        async with asyncio.timeout(check.seconds) as deadline:
            return "ok", await check.attempt(), None
    except InconclusiveError as error:
        return "warning", str(error), None
    except HeadraceError as error:
        message = error.message
    except Exception as error:  # A library's own error must not end the other checks.
        message = f"{type(error).__name__}: {error}"
    if deadline.expired():
        message = f"It gave no answer within {check.seconds:g} s."
        fix = f"If it is only slow, give a higher --timeout. {fix}"
    if check.is_needed:
        return "fault", message, fix
    return "warning", f"{message} No flow needs this.", None
