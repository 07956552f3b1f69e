import asyncio
import sys
import threading

import pytest

from headrace.script.sandbox import program
from headrace.script.sandbox.instance import Sandbox
from tests.processes import until


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runaway", "told"),
    [
        ("while (true) {}", "without a pause"),
        ("for (;;) try { for (;;); } catch {}", "without a pause"),
        ('for (;;) { await 0; flow.set("n", -1); }', "without a pause"),
        ('/(a+)+$/.test("a".repeat(50) + "!")', "without a pause"),
        ("await new Promise((resume) => setTimeout(resume, 1)); for (;;);", "without a pause"),
        ("const all = []; for (;;) all.push(Buffer.alloc(9e6))", "128 MiB"),
        ("globalThis.all = []; for (;;) all.push(Buffer.alloc(9e6))", "128 MiB"),
        ("await jsonata('($f := function() { $f() }; $f())', 1)", "without a pause"),
        ("await jsonata('$match($, /(a+)+$/)', 'a'.repeat(50) + '!')", "without a pause"),
        ("await schemaErrors({pattern: '(a+)+$'}, 'a'.repeat(50) + '!')", "without a pause"),
        (
            "await mustache('{{#a}}'.repeat(9) + '{{/a}}'.repeat(9), {a: Array(99).fill(1)})",
            "without a pause",
        ),
        ("for (;;) await jsonata('$count([1..99999])', 1)", "without a pause"),
        ("await mustache('{{#a}}' + 'x'.repeat(1e6) + '{{/a}}', {a: Array(40).fill(1)})", "32 MiB"),
        pytest.param(
            "await jsonata('$pad(\"\", 2e9)', 1)",
            "512 MiB",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces it."),
        ),
        ("(function again() { again(); })()", "call stack"),
    ],
)
async def test_a_runaway_fails_its_own_run_alone(script, monkeypatch, runaway, told):
    monkeypatch.setattr(program, "SLOW_SECONDS", 3 if "MiB" in told else 0.1)
    count = 'flow.set("n", (flow.get("n") ?? 0) + step(msg));'
    code = (
        f'{count}\nif (msg.bad) {{ {runaway} }}\nreturn {{n: flow.get("n"), room: Buffer.alloc(2e7).length}};'
    )
    steps = "(msg) => msg.bad ? 0 : 1" if "setTimeout" in runaway else "() => 1"
    agent = await script(code, initialize=f"globalThis.step = {steps}")
    assert (await agent.invoke("start", {})).output["n"] == 1
    failed = await agent.invoke("start", {"bad": True})
    assert told in failed.error["message"]
    assert (await agent.invoke("start", {})).output["n"] == 2


async def test_other_runs_pass_a_slow_script_and_no_count_is_lost(script):
    count = 'flow.set("n", (flow.get("n") ?? 0) + 1); return msg'
    agent = await script(
        f"const until = Date.now() + msg.ms; while (Date.now() < until); {count}",
        more=[{"type": "trigger", "name": "other"}, {"type": "function", "name": "quick", "code": count}],
        edges=[{"source": "other", "target": "quick"}],
    )
    ended = []

    async def invoke(trigger, **message):
        ended.append((await agent.invoke(trigger, message)).output["id"])

    slow = asyncio.gather(invoke("start", id="slow", ms=400), invoke("start", id="behind", ms=0))
    await asyncio.sleep(0.05)
    await invoke("other", id="quick")
    await slow
    assert ended == ["quick", "slow", "behind"]
    assert agent.engine.state.get("flow:main", "n") == 3


async def test_a_cancelled_slow_script_does_not_disturb_the_next(script, monkeypatch):
    agent = await script("const until = Date.now() + 150; while (Date.now() < until); return msg")
    monkeypatch.setattr("headrace.common.limits.QUICK_SCRIPT_SECONDS", -1)
    in_thread, cancelled, invoke = threading.Event(), threading.Event(), Sandbox.invoke

    def invoke_once_cancelled(*arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            in_thread.set()
            cancelled.wait(30)
        return invoke(*arguments, **options)

    monkeypatch.setattr(Sandbox, "invoke", invoke_once_cancelled)
    first = agent.engine.start(agent.engine.trigger("start"), 1)
    await until(in_thread.is_set)
    second = asyncio.ensure_future(agent.invoke("start", 2))
    await agent.cancel(f"{first.id:016x}")
    cancelled.set()
    assert (await second).output == 2
