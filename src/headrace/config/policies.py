"""How an effect is timed, retried and approved. Nodes and Python tools share these settings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.config.channels import Notify
from headrace.config.settings import Duration, Settings
from headrace.script.conditions import CautiousCondition
from headrace.script.templates import Compiled, Identifier


class Retry(Settings):
    attempts: int = Field(default=3, ge=1, le=100)
    """Tries in all, the first included."""
    backoff: Duration = 1
    """The pause after the first failure. It doubles each time."""


class EffectPolicy(Settings):
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """How long one try may take."""
    retry: Retry | None = None
    """Try again after a failure that may pass."""
    idempotent: bool = False
    """Doing this twice does no harm, so it may be repeated after being cut off."""
    once_key: Identifier | None = None
    """Do this once for each key, across runs. Later runs get the stored result."""


class Gate(Settings):
    when: CautiousCondition | None = None
    """JavaScript over the arguments, such as `amount > 100`. Without it, every call needs approval."""
    expires: Annotated[Duration, Field(gt=0)] | None = None
    """How long an operator has to decide."""
    notify: Notify | None = None
    """Tell staff on a channel, with a link."""


def as_gate(written: Any) -> Any:
    return ({} if written else None) if isinstance(written, bool) else written


class ToolPolicy(EffectPolicy):
    approval: Annotated[Gate | None, BeforeValidator(as_gate)] = None
    """Have an operator approve each call first."""

    @property
    def argument_templates(self) -> list[Compiled]:
        """The fields that see a call's arguments."""
        gate = self.approval or Gate.model_construct()
        return [
            field for field in (self.once_key, gate.when, gate.notify.to if gate.notify else None) if field
        ]
