"""Headrace runs AI agents that are built as flows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.common.errors import HeadraceError as HeadraceError
    from headrace.engine.log import Result as Result
    from headrace.runtime import Agent as Agent
    from headrace.tools.definition import Context as Context
    from headrace.tools.definition import Customer as Customer
    from headrace.tools.definition import ToolResult as ToolResult
    from headrace.tools.definition import tool as tool
    from headrace.tools.events import ApprovalEvent as ApprovalEvent
    from headrace.tools.events import ErrorEvent as ErrorEvent
    from headrace.tools.events import Event as Event
    from headrace.tools.events import MessageEvent as MessageEvent
    from headrace.tools.events import TriggerEvent as TriggerEvent
    from headrace.tools.events import TriggerResult as TriggerResult
    from headrace.tools.events import TurnEndEvent as TurnEndEvent
    from headrace.tools.events import UncertainEvent as UncertainEvent
    from headrace.tools.events import on as on

_HOMES = {
    "runtime": ["Agent"],
    "engine.log": ["Result"],
    "common.errors": ["HeadraceError"],
    "tools.definition": ["Context", "Customer", "ToolResult", "tool"],
    "tools.events": [
        *("ApprovalEvent", "ErrorEvent", "Event", "MessageEvent", "TriggerEvent"),
        *("TriggerResult", "TurnEndEvent", "UncertainEvent", "on"),
    ],
}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that `headrace --help` need not load the engine."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"headrace.{module}"), name)
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")
