import asyncio
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import Header
from typing_extensions import TypedDict

from headrace.common.errors import HeadraceError
from headrace.config.problems import Problem
from headrace.engine.backend import Backend
from headrace.evaluation.files import Evaluation, evaluation_paths, find_evaluation
from headrace.evaluation.report import EvaluationReport
from headrace.evaluation.running import EvaluationOptions, Progress, evaluate
from headrace.runtime import Agent
from headrace.server.api.common import Events, Items, Json, TheAgent, api_router
from headrace.web.events import EventStream

router = api_router("evals")


class EvaluationSummary(TypedDict):
    id: str
    name: str
    file: str
    cases: int
    """Without those that come from stored conversations."""
    usesConversations: bool
    repeat: int | None
    threshold: float | None
    """Null if the file is not valid."""
    problems: list[Problem]


class EvaluationProgress(Progress):
    type: Literal["progress"]


class EvaluationDone(TypedDict):
    type: Literal["done"]
    report: EvaluationReport


class EvaluationError(TypedDict):
    type: Literal["error"]
    error: str
    code: str


class _Running(dict[str, asyncio.Task[EvaluationReport]]):
    """The evaluations under way on this server, by id."""

    def __init__(self, engine: Backend) -> None:
        super().__init__()

    async def close(self) -> None:
        for task in self.values():
            task.cancel()
        await asyncio.gather(*self.values(), return_exceptions=True)


@router.get("/evals")
async def list_evaluations(agent: TheAgent) -> Json[Items[EvaluationSummary]]:
    """The files in the project's evals folder."""
    root = agent.project.root
    found = await asyncio.to_thread(lambda: [Evaluation.read(root, path) for path in evaluation_paths(root)])
    return Json({"items": list(map(_summary, found))})


@router.post("/evals/{id}/run")
async def run_evaluation(
    agent: TheAgent,
    id: str,
    options: EvaluationOptions | None = None,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Json[EvaluationReport] | Events[EvaluationProgress | EvaluationDone | EvaluationError]:
    """Returns the report. With `Accept: text/event-stream`, progress comes first, and hanging up stops it."""
    root = agent.project.root
    evaluation = await asyncio.to_thread(lambda: Evaluation.read(root, find_evaluation(root, id)))
    events = _events(agent, evaluation, options or EvaluationOptions())
    if "text/event-stream" in accept:
        return Events(events)
    async with aclosing(events):
        reports = [event["report"] async for event in events if event["type"] == "done"]
    return Json(reports[0])


async def _events(agent: Agent, evaluation: Evaluation, options: EvaluationOptions) -> EventStream:
    async def open_agent() -> Agent:
        return agent

    running = agent.engine.service(_Running)
    if evaluation.id in running:  # A second click must not double the bill.
        raise HeadraceError("conflict", f'"{evaluation.name}" is already running.')
    updates: asyncio.Queue[Progress | None] = asyncio.Queue()
    work = evaluate(agent.project.root, evaluation, options, open_agent, updates.put_nowait)
    task = running[evaluation.id] = asyncio.create_task(work)
    task.add_done_callback(lambda _: running.pop(evaluation.id))
    task.add_done_callback(lambda _: updates.put_nowait(None))
    try:
        while update := await updates.get():
            yield {"type": "progress", **update}
        if task.cancelled():
            raise HeadraceError("unavailable", "Headrace is stopping.")
        yield {"type": "done", "report": task.result()}
    finally:
        task.cancel()


def _summary(evaluation: Evaluation) -> EvaluationSummary:
    settings = evaluation.settings
    return {
        "id": evaluation.id,
        "name": evaluation.name,
        "file": evaluation.file,
        "cases": len(evaluation.cases),
        "usesConversations": bool(evaluation.stored),
        "repeat": settings.repeat if settings else None,
        "threshold": settings.threshold if settings else None,
        "problems": evaluation.problems,
    }
