"""`@tool`: a Python function that flows and models can call."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar, get_type_hints, overload

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.messages import Message
from headrace.common.values import from_python
from headrace.config.policies import ToolPolicy
from headrace.script.scope import BUILT_IN_NAMES, CUSTOMER
from headrace.tools.calling import call

ARGUMENT_NAMES = ("input", "args")
"""`when` and `onceKey` see a call's arguments under these names, as well as by their own names."""
RESULTS = "results"
"""`allowIf` sees the latest result of each tool under this name."""
Function = TypeVar("Function", bound=Callable[..., Any])


class AskModel(Protocol):
    def __call__(
        self,
        prompt: str,
        *,
        images: Sequence[Any] = (),
        system: str = "",
        model: str | list[str] | None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> Any:
        """The model's text, or its validated JSON if there is a schema. Await it in an async tool."""


@dataclass(frozen=True)
class Customer:
    """Whom a run is for."""

    id: str
    name: str | None
    channel: str | None
    memory: dict[str, Any]


@dataclass(frozen=True)
class Context:
    """What a tool may ask for by taking a parameter of this type."""

    memory: dict[str, Any]
    """A copy. Return a `ToolResult` to change the session's memory."""
    messages: Sequence[Message]
    session_id: str
    idempotency_key: str
    """The same on every attempt at this call. Pass it to services that take one."""
    llm: AskModel
    secret: Callable[[str], str]
    customer: Customer | None = None


@dataclass(frozen=True)
class ToolResult:
    result: Any = None
    memory: Mapping[str, Any] | None = None
    """Merged into session memory, by top-level key."""


class Bound(NamedTuple):
    """Validated arguments, with types coerced and defaults filled in."""

    given: dict[str, Any]
    """As the function gets them."""
    shown: dict[str, Any]
    """As plain values, for approvals and the trace."""


class Tool:
    def __init__(
        self, function: Callable[..., Any], name: str, description: str, is_global: bool, policy: ToolPolicy
    ) -> None:
        self.function = function
        self.name = name
        self.identity = name
        """What its `onceKey`s are stored under. A rename does not change it."""
        self.description = description
        self.is_global = is_global
        self.policy = policy
        self.context_parameter: str | None = None
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            hint = hints.get(parameter.name, Any)
            if hint in (Context, Context | None) or (parameter.name == "ctx" and hint is Any):
                self.context_parameter = parameter.name
            elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                default = parameter.default
                described = default if isinstance(default, FieldInfo) else None
                if not described:
                    described = Field() if default is parameter.empty else Field(default=default)
                # The prefix lets a parameter be named `json` or `copy`, like a method of the model.
                fields[f"p_{parameter.name}"] = Annotated[hint, described, Field(alias=parameter.name)]
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
        self._arguments = create_model(name, __config__=config, **fields)
        self.parameters: dict[str, Any] = self._arguments.model_json_schema()
        self.names_in_scope = (*ARGUMENT_NAMES, *self.parameters["properties"])
        self.check_names(policy)
        self.reads_customer_memory = any(
            each.may_read(CUSTOMER, "memory") for each in policy.argument_templates
        )

    def check_names(self, policy: ToolPolicy, also: Iterable[str] = ()) -> None:
        """Refuse unknown names.

        A misspelt one in `when` would be undefined, and let every call skip approval.
        """
        known = {*self.names_in_scope, *BUILT_IN_NAMES, CUSTOMER, RESULTS, *also}
        for compiled in policy.argument_templates:
            for name, *rest in (keys for expression in compiled.expressions for keys in expression.paths):
                wrong = rest[0] if name in ARGUMENT_NAMES and rest else name
                if wrong not in known:
                    message = f'"{compiled.source}": {self.name} has no argument "{wrong}".'
                    raise HeadraceError(
                        "bad_settings", message + did_you_mean(wrong, self.parameters["properties"])
                    )

    def bind(self, arguments: Mapping[str, Any]) -> Bound:
        try:
            valid = self._arguments.model_validate(arguments)
            given = {name.removeprefix("p_"): value for name, value in valid}
            return Bound(given, from_python(valid.model_dump(by_alias=True, warnings=False)))
        except ValidationError as invalid:
            faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            raise HeadraceError(
                "bad_arguments", f"The arguments for {self.name} are wrong. {faults}."
            ) from None

    async def call(self, bound: Bound, context: Context | None) -> ToolResult:
        more = {self.context_parameter: context} if self.context_parameter else {}
        returned = await call(self.function, **deepcopy(bound.given), **more)
        return returned if isinstance(returned, ToolResult) else ToolResult(returned)


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    is_global: bool = False,
    idempotent: bool = False,
    approval: Mapping[str, Any] | bool | None = None,
    allow_if: str | None = None,
    confirm: str | bool = False,
    once_key: str | None = None,
    timeout: float | str | None = None,
    retry: Mapping[str, Any] | None = None,
) -> Callable[[Function], Function]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    is_global: bool = False,
    **policy: Any,
) -> Function | Callable[[Function], Function]:
    """Make a function a tool. Its signature gives the schema, and its docstring the description.

    `is_global` offers it to every agent and prompt node. The other options are a tool node's settings.
    """

    def mark(function: Function) -> Function:
        settings = ToolPolicy.model_validate(policy, by_name=True)
        summary = description or inspect.getdoc(function) or ""
        function.__dict__["headrace_tool"] = Tool(
            function, name or function.__name__, summary, is_global, settings
        )
        return function

    return mark(function) if function else mark
