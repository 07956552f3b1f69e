"""A project's scenario files, for `headrace test` and for pytest."""

import asyncio
import os
import warnings
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from headrace.common.errors import HeadraceError
from headrace.config.document import Document, read_text
from headrace.project.folder import Project
from headrace.project.layout import find_project
from headrace.testing.differences import Difference
from headrace.testing.embeddings import VectorCache
from headrace.testing.judge import open_judge, same_meaning
from headrace.testing.runner import open_runner
from headrace.testing.sandbox import Subject, open_models
from headrace.testing.scenario import ScenarioSettings

_VARY_WITH_A_REAL_MODEL = ("outputs", "modelCalls", "response", "reply")


class Outcome(NamedTuple):
    failure: str | None
    """The first thing that differs, with its file and line, or None if it passes."""
    remarks: list[str]
    """Where a real model did not follow the script, and only a reader can tell whether it was wrong."""


@dataclass(frozen=True)
class Scenario:
    project: Path
    path: Path
    vectors: VectorCache = field(default_factory=dict, compare=False, repr=False)
    """Shared by the scenarios that are played together."""

    def __str__(self) -> str:
        return self.path.stem

    async def play(self, *, live: bool = False, judge: str | None = None) -> Outcome:
        """With `judge`, that model fails a live response which does not mean what the expected one does."""
        file, remarks = Path(os.path.relpath(self.path, self.project)).as_posix(), list[str]()
        try:
            document = Document(file, read_text(self.path))
            settings = document.validate(ScenarioSettings, document.data) if not document.problems else None
            if settings is None:
                return Outcome("\n".join(map(str, document.problems)), [])
            settings.judge = judge or settings.judge
            async with aclosing(self._differences(settings, live)) as found:
                async for difference in found:
                    message = f"{file}:{document.line(difference.location)}: {difference.message}"
                    if not (live and _may_vary(difference)):
                        return Outcome(message, remarks)
                    remarks.append(message)
        except (HeadraceError, OSError) as error:
            return Outcome(f"{file}: {error}", remarks)
        return Outcome(None, remarks)

    async def failure(self, *, live: bool = False) -> str | None:
        """The failure, or None if it passes. Each remark is a warning."""
        outcome = await self.play(live=live)
        for remark in outcome.remarks:
            warnings.warn(remark, stacklevel=2)
        return outcome.failure

    def check(self, *, live: bool = False) -> None:
        """For a plain pytest test. In an async one, await `failure`."""
        __tracebackhide__ = True
        if failure := asyncio.run(self.failure(live=live)):
            raise AssertionError(failure)

    async def _differences(
        self, settings: ScenarioSettings, is_live: bool
    ) -> AsyncGenerator[Difference, None]:
        expectations = [step.expect for step in settings.steps if step.expect]
        for each in expectations:
            if settings.judge and each.response:
                each.judge.append(same_meaning(each.response))
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            models = await enter(open_models(Project(self.project))) if is_live else None
            subject = Subject(self.project, models=models, vectors=self.vectors)
            is_judged = is_live and any(each.judge for each in expectations)
            judge = await enter(open_judge(subject, settings.judge)) if is_judged else None
            runner = await enter(open_runner(subject, settings, judge))
            async for difference in await enter(aclosing(runner.run(settings.steps))):
                yield difference


def scenarios(project: str | os.PathLike[str] = ".", files: Sequence[Path] = ()) -> list[Scenario]:
    """The scenarios in these files, or else all in `tests/`."""
    root, vectors = find_project(project), VectorCache()
    paths = [(file if file.exists() else root / file).resolve() for file in files] or sorted(
        path for path in (root / "tests").rglob("[!.]*") if path.suffix.lower() in (".yaml", ".yml")
    )
    return [Scenario(root, path, vectors) for path in paths]


def _may_vary(difference: Difference) -> bool:
    match difference.location:
        case ("steps", _, "expect", name, *_):
            return name in _VARY_WITH_A_REAL_MODEL
    return difference.location[2:3] == ("model",)
