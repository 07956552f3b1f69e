"""The subprocesses that evaluate JSONata, Mustache, YAML and JSON Schema for scripts.

A pattern that backtracks or a template that expands hugely cannot be interrupted inside the server's process.
"""

import atexit
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import unpack

MAX_PROCESSES = 2
_COMMAND = (sys.executable, "-P", "-m", "headrace.script.sandbox.languages")


class _Interpreter:
    _process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def ask(self, request: list[Any], seconds: float) -> tuple[list[Any], float]:
        if not self.is_running:
            self.close()
            # In its own session the process does not receive Ctrl-C. It exits when its input is closed.
            self._process = subprocess.Popen(
                _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        assert self._process and self._process.stdin and self._process.stdout
        asked = time.monotonic()
        try:
            pickle.dump((request, seconds), self._process.stdin)
            self._process.stdin.flush()
            answer, spent = pickle.load(self._process.stdout)
        except BaseException as error:
            self.close()  # Otherwise the next request might get this one's response.
            if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise
            if time.monotonic() - asked < seconds:
                raise HeadraceError(
                    "script_error", f"The process that runs {request[0]} has ended."
                ) from None
            answer = None
        if answer is None:
            raise TimeoutError
        return unpack(answer), spent

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
        self._process = None


_free: LifoQueue[_Interpreter] = LifoQueue()
for _ in range(MAX_PROCESSES):
    _free.put(_interpreter := _Interpreter())
    atexit.register(_interpreter.close)


def ask(request: list[Any], seconds: float, *, may_wait: bool) -> tuple[list[Any], float]:
    """Send a request. Returns the response and the CPU time that it took, or raises TimeoutError.

    Without `may_wait` it does not wait for a process to start or to become free.
    """
    try:
        interpreter = _free.get(block=may_wait)
    except Empty:
        raise TimeoutError from None
    try:
        if not (may_wait or interpreter.is_running):
            raise TimeoutError
        return interpreter.ask(request, seconds)
    finally:
        _free.put(interpreter)
