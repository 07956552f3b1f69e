from typing import Annotated, Any

from pydantic import BeforeValidator

from headrace.common.errors import HeadraceError
from headrace.config.settings import to_seconds
from headrace.engine.step import Step
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.templates import Template

_LONGEST = 100 * 365 * 86400


def _seconds(duration: Any) -> float:
    seconds = to_seconds(duration)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= _LONGEST:
        raise ValueError(f"{duration!r:.40} is not a duration from 0 seconds to 100 years")
    return seconds


class DelaySettings(NodeSettings):
    duration: Annotated[
        Template, BeforeValidator(lambda given: given if "{" in str(given) else _seconds(given))
    ]
    """Seconds, text such as `20s` or `5m`, or a template that gives one."""


class Delay(Node[DelaySettings]):
    """Passes its input on after a while. The wait survives restarts."""

    type_name = "delay"
    needs_singleton = False
    passes_input_on = True
    pauses = True

    @classmethod
    def respell(cls, written: dict[str, Any]) -> dict[str, Any]:
        return {
            "duration" if key == "seconds" and "duration" not in written else key: written[key]
            for key in written
        }

    async def run(self, step: Step) -> Any:
        try:
            seconds = _seconds(self.settings.duration.render(step))
        except ValueError as error:
            raise HeadraceError("bad_value", f"{error}.") from None
        await step.sleep("delay", seconds)
        return step.input
