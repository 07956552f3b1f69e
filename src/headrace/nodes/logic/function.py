from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple
from weakref import WeakSet

import msgspec
from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema

from headrace.common.errors import HeadraceError
from headrace.engine import ids
from headrace.engine.core import Engine
from headrace.engine.log import Record
from headrace.engine.step import Emit, Step
from headrace.engine.trigger import Trigger, TriggerSettings
from headrace.flow.graph import Graph
from headrace.nodes.logic.shared.script_host import ScriptHost, log
from headrace.nodes.streams.shared.fields import Outputs, numbered_ports
from headrace.script.javascript import encode_message
from headrace.script.sandbox.instance import InvocationResult, Part, ScriptFailure, compile_script
from headrace.script.sandbox.program import History, Invocation, Program
from headrace.script.sandbox.usage import TIMERS, VARIABLES, Usage
from headrace.script.scope import CUSTOMER

START_UP_SECONDS = 60


def _valid(part: Part) -> AfterValidator:
    return AfterValidator(lambda source: compile_script(source, part) and source)


_SCRIPT = Field(json_schema_extra={"format": "javascript", "multiline": True})


class FunctionSettings(TriggerSettings):
    code: Annotated[str, _valid("code"), _SCRIPT]
    """The body of an async JavaScript function of `msg`, which is the input. It returns or sends messages."""
    outputs: Outputs = 1
    """The first is the port `main`, and the others are `2`, `3` and so on."""
    initialize: Annotated[str, _valid("initialize"), _SCRIPT] = ""
    """Runs when the flow is deployed or the server starts. Messages wait for it."""
    session_id: SkipJsonSchema[None] = None


class MessageProgress(NamedTuple):
    """The script's progress with one message. Each `setTimeout` runs the node again, with this as `step.carried`."""

    key: str
    turns: int
    timeouts: list[tuple[float, int]]
    """The due time and the id of each pending timeout."""


class ScriptHosts(WeakSet[ScriptHost]):
    def __init__(self, _: Engine) -> None:
        super().__init__()

    async def close(self) -> None:
        for host in self:
            host.stop()


class Function(Trigger[FunctionSettings]):
    """Runs JavaScript, with Node-RED's `msg`, `node`, `context`, `flow`, `global`, `env`, Buffer and timers."""

    type_name = "function"
    category = "Logic"
    is_trigger = False
    is_unattended = True
    has_own_input = True
    _host: ScriptHost | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        code, start_up = Usage(self.settings.code), Usage(self.settings.initialize)
        self._reads_customer = code.uses(CUSTOMER)
        self.ports = numbered_ports(self.settings.outputs)
        # Output from an interval or from the start-up code belongs to no message, so it starts a run at this node.
        self.is_trigger = (  # type: ignore[misc]
            code.uses("setInterval")
            or any(map(start_up.uses, ("setInterval", "setTimeout")))
            or start_up.sends
        )
        self.pauses = code.uses("setTimeout")  # type: ignore[misc]
        # Without the singleton partition the script gets no variables or timers, so an undetected use fails visibly.
        self.needs_singleton = self.is_trigger or code.keeps_state or start_up.keeps_state

    def link(self, graph: Graph) -> None:
        self._graph = graph

    def start(self, engine: Engine) -> None:
        if self._host and self._host.is_stopped:
            self._host = None
        if self.settings.initialize:
            self._open(engine)

    def stop(self, engine: Engine) -> None:
        if self._host:
            self._host.stop()

    def run(self, step: Step) -> Any:
        if not step.source:
            return self._emit(
                step, step.input["sends"], msgspec.convert(step.input["faults"], list[ScriptFailure])
            )
        host = self._open(step.engine)
        if step.carried:
            return self._run_next_timeout(step, host, MessageProgress(*step.carried))
        progress, invocation = (
            MessageProgress(step.key("turn"), 0, []),
            Invocation("code", partial(self._message, step)),
        )
        if host.is_ready and not host.start_up_error and (result := host.program.invoke_if_quick(invocation)):
            return self._accept(step, host, progress, invocation, result)
        return self._invoke(step, host, progress, invocation)

    def session_id(self, input: Any) -> None:
        return None

    def as_input(self, body: Any) -> Any:
        return {"sends": [(0, body)], "faults": []}

    def is_live(self, engine: Engine) -> bool:
        return engine.is_serving and engine.graph is self._graph

    def program(self, engine: Engine) -> Program:
        settings = self.settings
        known = {"id": self.id, "name": settings.display_name or self.name, "outputs": settings.outputs}
        scopes = {
            "context": f"node:{self.identity}",
            "flow": f"flow:{self.flow.identity}",
            "global": "global",
        }
        facts = known | {
            "env": engine.settings.env,
            "withheld": () if self.needs_singleton else VARIABLES + TIMERS,
        }
        return Program(settings.code, settings.initialize, facts, engine.state, scopes, engine.clock.now)

    def send_in_new_run(
        self, engine: Engine, sends: list[tuple[int, Any]], faults: list[ScriptFailure]
    ) -> None:
        if not self.is_trigger:
            return
        input = {"sends": [*map(list, sends)], "faults": [*map(msgspec.structs.asdict, faults)]}
        try:
            engine.start(self, input, graph=self._graph)
        except HeadraceError as error:
            log.error("%s could not start a run for its message. %s", self.id, error.message)

    def _open(self, engine: Engine) -> ScriptHost:
        if self._host and self._host.state is engine.state:
            return self._host
        hosts = engine.service(ScriptHosts)
        is_first = not hosts
        host = self._host = ScriptHost(self, engine)
        hosts.add(host)
        if is_first and not engine.is_serving:
            self._start_others(engine)
        is_superseded = engine.graph.by_identity.get(self.identity, self) is not self
        host.start_up(again=is_superseded)
        return host

    def _start_others(self, engine: Engine) -> None:
        """Start all function nodes.

        Without a server none has started, and one's start-up code may set another's variables.
        """
        for node in engine.graph.nodes.values():
            if isinstance(node, Function):
                node.start(engine)

    @cached_property
    def _wants_id(self) -> bool:
        return "_msgid" in self.settings.code

    def _message(self, step: Step) -> str:
        message = step.input
        if self._wants_id and isinstance(message, dict):
            message = {"_msgid": ids.show(step.run_id)} | message
        return encode_message([message, step.customer] if self._reads_customer else [message])

    async def _invoke(
        self, step: Step, host: ScriptHost, progress: MessageProgress, invocation: Invocation
    ) -> Emit:
        clock, key = step.engine.clock, step.key("start-up")
        until = clock.now() + START_UP_SECONDS
        while not host.is_ready:
            if clock.now() >= until:
                raise HeadraceError(
                    "script_error", f"initialize has not finished after {START_UP_SECONDS} s."
                )
            host.when_ready.append(partial(step.engine.wake, step.run_id, key))
            await step.pause(key, "running", until)
        if host.start_up_error:
            raise host.start_up_error.with_traceback(None)
        program = host.program
        result = program.invoke_if_quick(invocation) or await program.invoke_in_thread(invocation)
        return self._accept(step, host, progress, invocation, result)

    async def _run_next_timeout(self, step: Step, host: ScriptHost, progress: MessageProgress) -> Emit:
        def record_of(number: int) -> Record:
            record = step.recorded(str(number), prefix=progress.key)
            assert record
            return record

        def history() -> History:
            return (record_of(number).data for number in range(progress.turns))

        now, last_record = step.engine.clock.now(), record_of(progress.turns - 1)
        if now < last_record.at:  # The clock has been set back.
            shift = step.recall("clock", lambda: last_record.at - now)
            progress = progress._replace(timeouts=[(due - shift, timer) for due, timer in progress.timeouts])
        try:
            for taken, (due, timer) in enumerate(progress.timeouts, 1):
                # The timeout is pending until it is cleared.
                while host.state.get(host.timers_scope, str(timer)):
                    if step.engine.clock.now() >= due:
                        invocation = Invocation(timer, partial(self._message, step), history)
                        return await self._invoke(
                            step, host, progress._replace(timeouts=progress.timeouts[taken:]), invocation
                        )
                    await step.pause(progress.key, "running", due)
        except HeadraceError as error:
            is_handled = "error" in self.routes and error.code != "stopped"
            if step.is_cancelled or is_handled:  # The step will not be retried.
                for _, timer in progress.timeouts:
                    self._drop_timeout(host, timer)
            raise
        return Emit()

    def _drop_timeout(self, host: ScriptHost, timer: int) -> None:
        host.state.delete(host.timers_scope, str(timer))
        host.program.forget([timer])

    def _accept(
        self,
        step: Step,
        host: ScriptHost,
        progress: MessageProgress,
        invocation: Invocation,
        result: InvocationResult,
    ) -> Emit:
        """Apply an invocation's result. Nothing here awaits, so its writes and its step are in the same commit."""
        host.write_logs(result)
        if result.logs or result.status is not None:
            note = {
                "log": [{"level": level, "text": text} for level, text in result.logs],
                "status": result.status,
            }
            step.note = step.engine.secrets.scrub(note)
        emitted = self._emit(step, result.sends, result.faults)
        host.accept(result)
        now = step.engine.clock.now()
        added = [(now + seconds, timer) for timer, seconds, repeats in result.timers if not repeats]
        for _, timer in added:
            host.state.set(host.timers_scope, str(timer), [step.run_id, progress.key])
        if added or progress.timeouts:
            step.record(
                str(progress.turns), (invocation.start, host.notes_for_replay(result)), prefix=progress.key
            )
            timeouts = sorted([*map(tuple, progress.timeouts), *added]) if added else progress.timeouts
            step.run_again((progress.key, progress.turns + 1, timeouts))
        if isinstance(invocation.start, int):
            self._drop_timeout(host, invocation.start)
        return emitted

    def _emit(self, step: Step, sends: list[tuple[int, Any]], faults: list[ScriptFailure]) -> Emit:
        """Build the step's output.

        A failure that no edge handles fails the step, which then changes nothing and can be retried.
        """
        if faults and "error" not in self.routes:
            raise faults[0].as_error()
        emitted = [(self.ports[output], message) for output, message in sends]
        for fault in faults:
            error = fault.as_error()
            failure = {"code": error.code, "message": error.message, "node": self.name, **error.details}
            input = fault.input if fault.input is not None or not step.source else step.input
            emitted.append(("error", {"error": failure, "input": input}))
        return Emit(*step.engine.secrets.scrub(emitted))
