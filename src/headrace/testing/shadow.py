"""Shadow mode: live inputs and real model calls, with every action recorded instead of performed."""

from pathlib import Path
from typing import Any

from headrace.engine.backend import Backend
from headrace.engine.effects import EffectCall, Handler, Stage
from headrace.project.folder import Project
from headrace.project.layout import DATA_FOLDER

_FAKE_RESULTS: dict[str, Any] = {"request": {"status": 200, "headers": {}, "body": {}}}


def data_folder(project: Project) -> Path:
    return project.root / DATA_FOLDER / "shadow"


def shadow(engine: Backend) -> None:
    engine.middleware[Stage.STUB] = _only_read
    engine.reaches_people = False


async def _only_read(call_next: Handler, call: EffectCall) -> Any:
    if call.effect.only_reads:
        return await call_next(call)
    return {**_FAKE_RESULTS.get(call.effect.kind, {}), "shadow": True}
