"""Identifies a step that waits at a node, so that another run's message can wake it."""

from typing import NamedTuple

from headrace.engine.core import Engine
from headrace.engine.step import Step


class Waiter(NamedTuple):
    run: int
    key: str
    flow: str
    session: str

    @classmethod
    def of(cls, step: Step) -> "Waiter":
        return cls(step.run_id, step.key("wait"), step.origin.trigger.flow.id, step.session.id)

    def wake(self, engine: Engine) -> None:
        engine.wake(self.run, self.key)

    def is_gone(self, engine: Engine) -> bool:
        """Whether the run has ended without cleaning up, which a failure elsewhere in that run can cause."""
        return not engine.is_unfinished(self.run)
