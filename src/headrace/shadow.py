"""Shadow mode: live inputs and real model calls, with every action recorded instead of performed."""

from pathlib import Path
from typing import Any

from headrace.engine.core import Engine
from headrace.engine.effects import Effect
from headrace.engine.step import Step
from headrace.layout import DATA_FOLDER
from headrace.project import Project

_STAND_INS: dict[str, Any] = {"request": {"status": 200, "headers": {}, "body": {}}}


def data_folder(project: Project) -> Path:
    return project.root / DATA_FOLDER / "shadow"


def shadow(engine: Engine) -> None:
    engine.perform = _only_read
    engine.tells_handlers = False  # They send mail and messages, which are actions too.


async def _only_read(step: Step, effect: Effect, idempotency_key: str) -> Any:
    if effect.only_reads:
        return await effect.call(idempotency_key)
    return {**_STAND_INS.get(effect.kind, {}), "shadow": True}
