"""A project's scenario files, for `headrace test` and for pytest."""

import asyncio
import os
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from headrace.common.errors import HeadraceError
from headrace.config.document import Document, read_text
from headrace.project.layout import find_project
from headrace.testing.runner import open_runner
from headrace.testing.scenario import ScenarioSettings


@dataclass(frozen=True)
class Scenario:
    project: Path
    path: Path

    def __str__(self) -> str:
        return self.path.stem

    async def failure(self, *, live: bool = False) -> str | None:
        """The first thing that differs, with its file and line, or None if it passes."""
        file = Path(os.path.relpath(self.path, self.project)).as_posix()
        try:
            document = Document(file, read_text(self.path))
            settings = document.validate(ScenarioSettings, document.data) if not document.problems else None
            if settings is None:
                return "\n".join(map(str, document.problems))
            async with (
                open_runner(self.project, settings, is_live=live) as runner,
                aclosing(runner.run()) as found,
            ):
                async for location, message in found:
                    return f"{file}:{document.line(location)}: {message}"
        except (HeadraceError, OSError) as error:
            return f"{file}: {error}"
        return None

    def check(self, *, live: bool = False) -> None:
        """For a plain pytest test. In an async one, await `failure`."""
        __tracebackhide__ = True
        if failure := asyncio.run(self.failure(live=live)):
            raise AssertionError(failure)


def scenarios(project: str | os.PathLike[str] = ".") -> list[Scenario]:
    root = find_project(project)
    paths = sorted((root / "tests").rglob("[!.]*"))
    return [Scenario(root, path) for path in paths if path.suffix.lower() in (".yaml", ".yml")]
