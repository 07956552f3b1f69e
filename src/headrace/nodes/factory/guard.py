from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import ToolSpec
from headrace.common.values import to_text
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode, Node
from headrace.llm.agent_loop import BoundTool
from headrace.llm.bound_tools import bind_node
from headrace.llm.signatures import arguments_of_node
from headrace.nodes.factory.guarding import wiring
from headrace.nodes.factory.guarding.history import History
from headrace.nodes.factory.guarding.limits import GuardSettings, as_number, int_if_whole
from headrace.nodes.factory.guarding.middleware import GuardMiddleware, guards_of, history_name, middleware_of
from headrace.nodes.factory.guarding.wiring import Remaining
from headrace.script.scope import MISSING, Keys, child


class Guard(Node[GuardSettings]):
    """Keeps a number within a range and a rate of change. Only values that were really sent count."""

    type_name = "guard"
    category = "Factory"
    ports = ("main", "rejected")
    attaches_as = "tool"
    _middleware: GuardMiddleware

    @property
    def shares_state_with_drafts(self) -> bool:
        return True

    def link(self, graph: Graph) -> None:
        self._middleware = middleware_of(self) or GuardMiddleware(graph)

    def fingerprints(self) -> list[object]:
        """Identify the guard by the actions that it protects, since another guard may have the same limits."""
        protected = self._middleware.protected[self]
        if not protected:
            return super().fingerprints()
        # Their templates may name this guard, so its name is left out.
        actions = sorted(node.written_without(self.name) for node in protected)
        names = sorted(node.identity for node in protected)
        return [(actions, self.written), actions, names]

    @property
    def colocated(self) -> Iterable[AnyNode]:
        """The nodes that could reach one of its actions by another route, and so need its history."""
        protected = self._middleware.protected[self] if self.settings.has_history else []
        types = {type(node) for node in protected if node.written_arguments}
        nodes = self._middleware.graph.nodes.values()
        return [node for node in nodes if types and (type(node) in types or "tool" in node.handles)]

    def check(self, check: Check) -> None:
        protected, settings = self._middleware.protected[self], self.settings
        is_sent = any(
            wiring.sends_value(node, remaining, self) for node, remaining in wiring.downstream(self)
        )
        for node in protected:
            is_risky = settings.on_violation == "clamp" or wiring.model_before(self, [])
            if not is_sent and (
                (is_risky and not wiring.is_constant(node)) or node.leaves_a_number_to_a_model(check)
            ):
                node.error(
                    f'it does not send the value that "{self.name}" checks. Use {{{{{self.name}.value}}}}.'
                )
            if self is guards_of(node)[0]:
                _check_bypasses(node)
        self._check_key(protected)

    def _check_key(self, protected: list[AnyNode]) -> None:
        """Refuse a key that a model chooses but the action does not send, because each new key would get an empty
        history.
        """
        if not self.settings.key or not wiring.model_before(self, []):
            return
        chosen = {keys for each in self.settings.key.expressions for keys in each.paths if keys[0] == "input"}
        for node, remaining in wiring.downstream(self):
            if node in protected and remaining is Remaining.ALL:
                sent = wiring.paths_read(node) + [("input", "payload")] * node.forwards_input
                if any(not any(keys[: len(each)] == each for each in sent) for keys in chosen):
                    self.error(
                        f'a model chooses the key, but "{node.name}" does not send it. Fix the key.', "key"
                    )

    def run(self, step: Step) -> Any:
        given, path = self._given(step)
        number = as_number(given)
        if number is None:
            fault = (
                "There is no value" if given is MISSING else f"{to_text(given)!r:.80} is not a finite number"
            )
            return self._reject(step, None, f"{fault}.")
        machine = self.settings.key.render(step) if self.settings.key else None
        history = History(step.engine, history_name(self, machine), self.settings.initial)
        if self.settings.max_change is None:
            return self._decide(step, number, path, history)
        return self._decide_with_locks(step, number, path, history)

    async def _decide_with_locks(self, step: Step, number: float, path: Keys | None, history: History) -> Any:
        """Decide while holding both locks.

        The first is released one commit after this step, and by then the guarded action is queued for the second.
        """
        step.recall("arrived", step.engine.clock.now)
        async with step.lock("judging", history.name), step.lock("sending", history.name):
            return self._decide(step, number, path, history)

    def _decide(self, step: Step, asked: float, path: Keys | None, history: History) -> Any:
        settings, value = self.settings, asked
        allowed = settings.allowed(history)
        if not allowed.contains(asked):
            if settings.on_violation == "reject" or allowed.low > allowed.high:
                fault = "changes it too fast" if settings.range.contains(asked) else "is out of range"
                return self._reject(step, asked, f"{asked} {fault}: {allowed}.")
            value = int_if_whole(min(max(asked, allowed.low), allowed.high))
        arrived = step.recorded("arrived")
        step.note = {"arrived": arrived.data if arrived else step.started, "path": path}
        step.note |= {"clampedFrom": asked} if value != asked else {}
        if settings.has_history and self._middleware.protected[self]:
            step.note["history"] = history.name
        elif settings.has_history:  # No action follows, so the value counts as sent when it passes.
            history.begin("passing", value)
            history.confirm("passing", self._middleware.period(self))
        place = path or self._copy_in_input(step, asked)
        output = _with(step.input, place, value) if place else step.input
        fields = output if isinstance(output, dict) else {}
        # By default, both `value` and `payload` stand for the value, so both get the checked one.
        is_payload = not settings.value and ("payload" in fields or _is_called(step))
        return fields | {"value": value} | ({"payload": value} if is_payload else {})

    def _copy_in_input(self, step: Step, asked: float) -> Keys | None:
        """The path of the same value in the input, if it is there.

        Directly after an agent, `{{agent.data.x}}` is also `data.x` of the input.
        """
        place = (self.settings.path or ())[1:]
        return place if as_number(reduce(child, place, step.input)) == asked else None

    def _reject(self, step: Step, value: float | None, reason: str) -> Emit:
        step.note = {"rejected": reason}
        fields = step.input if isinstance(step.input, dict) else {}
        return Emit(("rejected", fields | {"value": value, "reason": reason}))

    def _given(self, step: Step) -> tuple[Any, Keys | None]:
        """The value to check, and its path in the input if it has one."""
        template, input, path = self.settings.value, step.lookup("input"), self.settings.path
        place = path[1:] if path and path[0] == "input" else None
        if _is_called(step) and self._argument == "value" and "value" in input:
            return input["value"], place
        if template:
            try:
                return template.render(step), place
            except HeadraceError as error:
                if error.code not in ("missing_value", "bad_request", "script_error"):
                    raise
                return MISSING, None
        if not isinstance(input, dict):
            return input, None
        name = "payload" if child(input, "value") is MISSING else "value"
        return child(input, name), (name,)

    @cached_property
    def _argument(self) -> str | None:
        """The name of the argument in which a model gives the value. None if `value` computes it from several."""
        path, template = self.settings.path, self.settings.value
        if path and path[0] == "input" and len(path) == 2:
            return path[1]
        paths = (
            [keys for each in template.expressions for keys in each.paths] if template and not path else []
        )
        return None if paths and all(keys[0] == "input" and len(keys) == 2 for keys in paths) else "value"

    def default_spec(self) -> ToolSpec:
        """The arguments are the value, and any other input fields that the nodes before the action read."""
        nodes: list[AnyNode] = [
            self,
            *(node for node, remaining in wiring.downstream(self) if remaining is Remaining.ALL),
        ]
        schemas = [arguments_of_node(node) for node in nodes]
        properties = {name: each for schema in schemas for name, each in schema["properties"].items()}
        required = {name for schema in schemas for name in schema["required"]}
        checked = (self.settings.path or ())[1:2] if self.settings.value else ("payload",)
        for supplied in ("value", *checked):
            properties.pop(supplied, None)
        if self._argument:
            properties[self._argument] = {"type": "number", "description": self._describe_limits()}
            required.add(self._argument)
        schema = schemas[0] | {"properties": properties, "required": sorted(required & properties.keys())}
        return ToolSpec(self.name, self.settings.display_name or self.name, schema)

    def _describe_limits(self) -> str:
        settings = self.settings
        limits = {"At least": settings.min, "At most": settings.max, "It may change by": settings.max_change}
        words = [f"{text} {limit:.15g}" for text, limit in limits.items() if limit is not None]
        return ". ".join(words) + (f" in {settings.per:g} s." if settings.per else "." if words else "")

    def bind_tool(self, step: Step) -> BoundTool:
        """Bind this guard as a tool. The model is told about a rejection even if the port `rejected` has an edge."""
        tool = bind_node(step, self)

        async def call(name: str, arguments: dict[str, Any]) -> Any:
            output, frame = await tool.call(name, arguments), f"{step.key(name)}/"
            for entry, _ in map(step.log_entry, reversed(range(step.log_length))):
                if (entry.frame, entry.node, entry.port) == (
                    frame,
                    self.id,
                    "rejected",
                ) and entry.kind == "step":
                    raise HeadraceError("rejected", f"Nothing was sent. {entry.note['rejected']}")
            return output

        return replace(tool, call=call)


def entry_guards(node: AnyNode) -> list[Guard]:
    """The first guard on each route to a protected node."""
    guards = guards_of(node)
    later = {each for guard in guards for each, _ in wiring.downstream(guard)}
    return [guard for guard in guards if isinstance(guard, Guard) and guard not in later]


def _check_bypasses(node: AnyNode) -> None:
    guards = guards_of(node)
    name = f'"{guards[0].name}"'
    if node.attached_to and (
        not getattr(node, "is_called_through_guard", False) or len(entry_guards(node)) != 1
    ):
        node.error(f"as a tool it would bypass the guard {name}. Attach the guard instead.")
    if not wiring.is_constant(node) and (model := wiring.model_before(node, guards)):
        node.error(
            f'a route leads here from "{model.name}" without passing the guard {name}. '
            "Lead it through the guard, or to a node of its own that sends a fixed value."
        )


def _is_called(step: Step) -> bool:
    return step.source_entry.port == "call"


def _with(container: Any, path: Keys, value: float) -> Any:
    """A copy of the container, with the checked value in place of the requested one."""
    if not path:
        return value
    if path == ("length",) and isinstance(container, list | str | bytes):
        return container
    key, inner = path[0], _with(child(container, path[0]), path[1:], value)
    if isinstance(container, list):
        index = int(key) if key.isdecimal() else len(container) - 1
        return [*container[:index], inner, *container[index + 1 :]]
    return (container if isinstance(container, dict) else {}) | {key: inner}
