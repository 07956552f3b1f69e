"""Keeps slow expressions off the event loop.

Templates are rendered synchronously. So once an expression has proved slow, each step that uses it first has
it evaluated in a thread. The step uses that outcome only if the expression's inputs have not changed
meanwhile.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from headrace.common import limits
from headrace.script.javascript import Outcome, Script

if TYPE_CHECKING:
    from headrace.engine.step import Step

# Only one thread, because the time limit counts the whole process: parallel scripts would use up each other's.
_thread = ThreadPoolExecutor(1, "headrace-script")


def call_script(step: "Step", script: Script, arguments: str) -> Outcome:
    if step.prepared and (script, arguments) in step.prepared:
        return step.prepared[script, arguments]
    started = time.thread_time()
    result = script.call(arguments)
    if time.thread_time() - started > limits.QUICK_SCRIPT_SECONDS:
        step.run.graph.slow_scripts.setdefault((step.node, step.port), set()).add(script)
    return result


def is_unprepared(step: "Step") -> bool:
    return step.prepared is None and (step.node, step.port) in step.run.graph.slow_scripts


async def prepare(step: "Step") -> None:
    step.prepared, loop = {}, asyncio.get_running_loop()
    for script in [*step.run.graph.slow_scripts[step.node, step.port]]:
        with suppress(Exception):  # The step gets the same error itself if it needs this script.
            arguments = script.arguments(step)
            call = partial(script.call, arguments, in_thread=True)
            step.prepared[script, arguments] = await loop.run_in_executor(_thread, call)
