"""Settings that hold a JavaScript condition."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.script.javascript import Script, allows_missing_values
from headrace.script.scope import Scope
from headrace.script.templates import Compiled


class Condition(Compiled):
    schema: ClassVar = {"type": "string", "format": "javascript"}

    def __init__(self, source: Any) -> None:
        super().__init__(to_text(source))
        script = Script(self.source, as_condition=True)
        self.expressions = [script]
        self.is_true: Callable[[Scope], bool] = script.evaluate


class CautiousCondition(Condition):
    """A condition that is also true when it cannot be evaluated.

    That is when it throws, or when it reads or compares a missing value for which it gives no default.
    """

    if_in_doubt: ClassVar[bool] = True

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        has_defaults = allows_missing_values(self.source)
        script = Script(self.source, as_condition=True, is_strict=not has_defaults, must_compare=True)

        def is_true(scope: Scope) -> bool:
            with suppress(HeadraceError):
                return bool(script.evaluate(scope))
            return self.if_in_doubt

        self.is_true = is_true


class Requirement(CautiousCondition):
    """A condition that is false when it cannot be evaluated."""

    if_in_doubt = False
