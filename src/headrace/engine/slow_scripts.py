"""Keeps slow expressions off the event loop.

Templates are filled in plain calls, which cannot wait. So once an expression has proved slow, each step that uses it
first has a thread work it out. The step takes that outcome only if what the expression reads has not changed meanwhile.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from inspect import iscoroutine
from typing import TYPE_CHECKING, Any

from headrace import limits
from headrace.script.javascript import Outcome, Script

if TYPE_CHECKING:
    from headrace.engine.step import Step

# Only one, because the time limit counts the whole process: scripts side by side would use up each other's.
_thread = ThreadPoolExecutor(1, "headrace-script")


def outcome(step: "Step", script: Script, arguments: str) -> Outcome:
    if step.prepared and (script, arguments) in step.prepared:
        return step.prepared[script, arguments]
    started = time.thread_time()
    result = script.call(arguments)
    if time.thread_time() - started > limits.QUICK_SCRIPT_SECONDS:
        step.run.graph.slow_scripts.setdefault((step.node, step.port), set()).add(script)
    return result


async def take_prepared(step: "Step", take: Callable[["Step"], Any]) -> Any:
    step.prepared = {}
    for script in [*step.run.graph.slow_scripts[step.node, step.port]]:
        arguments = script.arguments(step)
        work = asyncio.get_running_loop().run_in_executor(
            _thread, partial(script.call, arguments, aside=True)
        )
        step.prepared[script, arguments] = await work
    result = take(step)
    return await result if iscoroutine(result) else result
