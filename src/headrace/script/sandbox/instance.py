"""One QuickJS instance that holds a node's scripts, and runs them within limits of time and memory.

An invocation is one uninterrupted execution: for a message, for the start-up code, or for a timer's callback.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import quickjs

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.values import to_json
from headrace.script.javascript import decode, encode, new_context
from headrace.script.sandbox import interpreters
from headrace.script.sandbox.patches import Patch

Part = Literal["code", "initialize"]
EntryPoint = Part | int
"""What an invocation runs: one of the scripts, or the callback of the timer with this id."""

_RUNTIME = ("buffer", "values", "library", "patches", "variables", "invocations", "languages")
_POSITION = re.compile(r"\b(code|initialize):(\d+)")
_INTERRUPTED = "InternalError: interrupted"
_OUT_OF_MEMORY = "InternalError: out of memory"
_DISCARD_SECONDS = 0.05


class ScriptFailure(msgspec.Struct):
    message: str
    part: str | None = None
    line: int | None = None
    input: Any = None
    """The message that the script gave to `node.error`."""

    def as_error(self, kind: type[HeadraceError] = HeadraceError) -> HeadraceError:
        where = "" if self.line is None else f"Line {self.line} of {self.part}: "
        return kind("script_error", f"{where}{self.message}", line=self.line, cause=self.message)


class InvocationResult(msgspec.Struct, rename="camel"):
    """The result of one invocation: the changes that the script asks for. None has been applied yet."""

    sends: list[tuple[int, Any]]
    faults: list[ScriptFailure]
    writes: list[tuple[str, str, Any]]
    """Each changed variable's kind, name and patch."""
    timers: list[tuple[int, float, bool]]
    """Each new timer's id, its seconds, and whether it repeats."""
    cleared: list[int]
    logs: list[tuple[str, str]]
    notes: dict[str, Any]
    """The variables, times and random numbers that the script read, so that the invocation can be replayed."""
    status: Any = None
    is_ready: bool = False
    """The start-up code has finished."""
    is_out_of_memory: bool = False


class OutOfTime(HeadraceError):
    pass


def compile_script(source: str, part: Part) -> bytes:
    """Compile a script without running it. Raises ValueError if it is not valid JavaScript."""
    # `customer` is outside the function, so that a script may still declare a variable of that name.
    wrapped = f"((customer) => async function ({'msg' if part == 'code' else ''}) {{ {source}\n}})"
    try:
        bytecode: bytes = quickjs.Context().compile(wrapped, part)
    except quickjs.JSException as error:
        failure = _parse_failure(error)
        raise ValueError(
            f"line {min(failure.line or 1, len(source.splitlines()))}: {failure.message}"
        ) from None
    return bytecode


@cache
def _runtime() -> list[bytes]:
    folder, context = files(__package__), quickjs.Context()
    return [context.compile((folder / f"{name}.js").read_text("utf-8"), f"{name}.js") for name in _RUNTIME]


class Sandbox:
    """A QuickJS context for one node. Any thread may use it, but only one at a time."""

    is_corrupted = False
    """A runaway script has left work or data in the context, so the sandbox must be replaced."""

    def __init__(self, code: str, initialize: str, settings: dict[str, Any]) -> None:
        self._context = context = new_context()
        for bytecode in _runtime():
            context.eval_bytecode(bytecode)
        configure, self._begin, self._respond, self._finish = (
            context.eval(f"__invocations.{name}") for name in ("configure", "begin", "answer", "finish")
        )
        self._update = context.eval("__variables.update")
        scripts = (compile_script(code, "code"), compile_script(initialize, "initialize"))
        configure(encode(settings), *map(context.eval_bytecode, scripts))

    def update(self, kind: str, name: str, patch: Patch) -> None:
        """Update the sandbox's copy of a variable. No user code runs, so there is no time limit."""
        self._context.set_time_limit(-1)
        try:
            self._update(kind, name, encode(patch))
        except quickjs.JSException as error:
            self._discard_jobs()
            raise _explain(_parse_failure(error), 0) from None

    def invoke(
        self, header: list[Any], message: str, seconds: float, *, with_reads: bool
    ) -> InvocationResult:
        """Run until the script has nothing left to do but wait for timers."""
        deadline = time.process_time() + seconds

        def left() -> float:
            if (remaining := deadline - time.process_time()) <= 0:
                raise TimeoutError
            return remaining

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            self._context.set_time_limit(left())
            return function(*arguments)

        try:
            call(self._begin, to_json(header).decode(), message)
            while True:
                while call(self._context.execute_pending_job):
                    pass
                reply = decode(call(self._finish, with_reads))
                if isinstance(reply, dict):
                    break
                answer, spent = interpreters.ask(
                    reply, left(), may_wait=seconds > limits.QUICK_SCRIPT_SECONDS
                )
                deadline -= spent
                call(self._respond, encode(answer))
            result = msgspec.convert(reply, InvocationResult)
            if result.is_out_of_memory:
                raise quickjs.JSException(_OUT_OF_MEMORY)
        except (quickjs.JSException, TimeoutError) as error:
            self._discard_jobs()
            failure = (
                ScriptFailure(_INTERRUPTED) if isinstance(error, TimeoutError) else _parse_failure(error)
            )
            raise _explain(failure, seconds) from None
        return result

    def _discard_jobs(self) -> None:
        """End the promise chains that an interrupted invocation left, so that they cannot act in the next one."""
        deadline = time.monotonic() + _DISCARD_SECONDS
        self._context.set_time_limit(0)
        self.is_corrupted = True
        while self.is_corrupted and time.monotonic() < deadline:
            with suppress(quickjs.JSException):
                self.is_corrupted = self._context.execute_pending_job()
        self._context.gc()
        self.is_corrupted |= self._context.memory()["malloc_size"] > limits.SCRIPT_BYTES / 2


def _parse_failure(error: Exception) -> ScriptFailure:
    message, _, stack = str(error).partition("\n")
    position = _POSITION.search(stack)
    return ScriptFailure(message, position[1], int(position[2])) if position else ScriptFailure(message)


def _explain(failure: ScriptFailure, seconds: float) -> HeadraceError:
    if failure.message == _INTERRUPTED:
        failure.message = (
            f"The script ran for more than {seconds:g} s without a pause. Does a loop never end?"
        )
        return failure.as_error(OutOfTime)
    if failure.message in (_OUT_OF_MEMORY, "null") or failure.message.startswith("(Failed"):
        failure.message = f"The script needed more than {limits.SCRIPT_BYTES // limits.MIB} MiB of memory."
    return failure.as_error()
