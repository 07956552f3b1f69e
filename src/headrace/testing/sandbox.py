"""The real engine on a temporary database and a manual clock, apart from all of a project's data."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import ModelChoice
from headrace.config.problems import errors_in
from headrace.flow.graph import Graph, Sources
from headrace.knowledge.copies import copy_documents
from headrace.knowledge.embeddings import Embedders
from headrace.llm.agent_loop import models
from headrace.llm.models import Models
from headrace.project.folder import Project
from headrace.runtime import Agent
from headrace.testing.clock import ManualClock
from headrace.testing.embeddings import CachingEmbedders, VectorCache
from headrace.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Subject:
    """What is under test. By default that is the project's files as they are on disk."""

    root: Path
    sources: Sources | None = None
    toolbox: Toolbox | None = None
    models: Models | None = None
    """The real models. Many sandboxes share them, so that a local model loads once. None for a scripted model."""
    model: str | None = None
    """Takes the place of every model that the flows name."""
    library: Agent | None = None
    """An open sandbox whose knowledge is indexed. This one starts with a copy, and embeds no document again."""
    vectors: VectorCache | None = None
    """For sandboxes that are not open together. What one has embedded, the next need not."""

    def load(self) -> tuple[Project, Graph, Toolbox]:
        """Raises HeadraceError if the project has errors."""
        project = Project(self.root)
        project.require_settings()
        project.settings.model = self.model or project.settings.model
        toolbox = self.toolbox or project.toolbox()
        sources, unreadable = project.read() if self.sources is None else (self.sources, [])
        graph = project.compile(sources, toolbox)
        if errors := errors_in([*unreadable, *toolbox.problems, *graph.problems]):
            raise HeadraceError("bad_project", project.secrets.scrub("\n".join(map(str, errors))))
        return project, graph, toolbox


@asynccontextmanager
async def open_sandbox(
    subject: Subject, now: datetime | None = None
) -> AsyncIterator[tuple[Agent, ManualClock]]:
    clock = ManualClock(now.replace(tzinfo=now.tzinfo or UTC).timestamp() if now else time.time())
    project, graph, toolbox = await asyncio.to_thread(subject.load)
    with tempfile.TemporaryDirectory(prefix="headrace-") as data:
        async with Agent.prepare(project, data=Path(data), clock=clock) as agent:
            engine, agent.drain_seconds = agent.engine, 0
            engine.is_offline, engine.reaches_people = True, False
            engine.starts_mcp_servers = subject.models is not None  # A real model needs the tools' schemas.
            if subject.models:
                engine.provide(models, _BorrowedModels(subject.models, subject.model))
            if subject.vectors is not None:
                engine.provide(Embedders, CachingEmbedders(engine, subject.vectors))
            if subject.library:
                engine.environment = replace(engine.environment, project_data=subject.library.data.path)
                engine.provide(Embedders, _Borrowed(subject.library.engine.service(Embedders)))
                await copy_documents(subject.library.data.path, agent.database)
            engine.go_live(graph, toolbox)
            yield agent, clock


@asynccontextmanager
async def open_models(project: Project) -> AsyncIterator[Models]:
    project.require_settings()
    shared = Models(project.settings, project.secrets)
    try:
        yield shared
    finally:
        await shared.close()


class _Borrowed:
    """A service that many sandboxes share. It stays open when one of them closes."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared

    async def close(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shared, name)


class _BorrowedModels(_Borrowed):
    def __init__(self, shared: Models, replacement: str | None) -> None:
        super().__init__(shared)
        self._replacement = replacement

    def for_call(self, choice: ModelChoice) -> ModelChoice:
        """The node's extra headers and fields stay meant for the provider that the flow names."""
        has_extras = choice.extra_headers or choice.extra_body
        extras_for = self._shared.expand(choice.model) if has_extras else None
        return replace(choice, model=self.expand(choice.model), extras_for=extras_for)

    def expand(self, setting: Any) -> Any:
        return self._shared.expand(self._replacement or setting)

    async def prepare(self, setting: Any) -> None:
        await self._shared.prepare(self._replacement or setting)
