"""How an effect is timed, retried and approved. Nodes and Python tools share these settings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.config.channels import Notify
from headrace.config.settings import Duration, Settings
from headrace.script.conditions import CautiousCondition, Requirement
from headrace.script.templates import Compiled, Identifier, Text


class Retry(Settings):
    attempts: int = Field(default=3, ge=1, le=100)
    """Tries in all, the first included."""
    backoff: Duration = 1
    """The pause after the first failure. It doubles each time."""


class Permission(Settings):
    allow_if: Requirement | None = None
    """JavaScript over the arguments, `customer`, `memory` and earlier `results`. A call is refused unless it holds."""
    confirm: Annotated[bool | Text, Field(union_mode="left_to_right")] = False
    """Have the customer agree to each call's exact arguments first. Give a text to word the question yourself."""

    @property
    def permission_templates(self) -> list[Compiled]:
        return [field for field in (self.allow_if, self.confirm) if isinstance(field, Compiled)]


class EffectPolicy(Permission):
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
        fields = (self.once_key, gate.when, gate.notify.to if gate.notify else None)
        return [*filter(None, fields), *self.permission_templates]
