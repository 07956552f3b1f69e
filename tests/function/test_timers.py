import asyncio

from headrace import Agent
from tests.function.conftest import flow_of, sent


async def until(holds):
    async with asyncio.timeout(10):
        while not holds():
            await asyncio.sleep(0.005)


async def started(agent, input):
    run = agent.engine.start(agent.engine.trigger("start"), input)
    await agent.engine.quiet()
    return f"{run.id:016x}"


async def test_a_timer_answers_the_webhook_that_set_it(project):
    await project.open("""
        nodes:
          - {type: webhookTrigger, name: hook}
          - {type: function, name: fn, code: "setTimeout((n) => node.send({n}), 10, msg.body.n + 1)"}
          - {type: webhookResponse, name: reply}
        edges: [{source: hook, target: fn}, {source: fn, target: reply}]
    """)
    assert (await project.http.post("/webhook/hook", json={"n": 1})).json() == {"n": 2}


async def test_a_timer_survives_a_crash_with_its_closure_and_nothing_counts_twice(project, script):
    agent = await script("""
        const n = (flow.get("n") ?? 0) + 1, luck = Math.random(), time = Date.now();
        flow.set("n", n);
        node.send({n, luck, time});
        await new Promise((resume) => setTimeout(resume, 500));
        flow.set("done", (flow.get("done") ?? 0) + 1);
        await new Promise((resume) => setTimeout(resume, 1));
        return {n, luck, time};
    """)
    runs = [await started(agent, {}) for _ in range(2)]
    assert agent.engine.state.scope("flow:main") == {"n": 2}
    agent = await project.crash()
    for number, run_id in enumerate(runs, 1):
        (_, before), (_, after) = await sent(agent, await agent.result(run_id))
        assert before == after
        assert after["n"] == number
    assert agent.engine.state.scope("flow:main") == {"n": 2, "done": 2}
    assert not agent.engine.state.scope("timers:main/fn")


async def test_a_later_message_clears_an_earlier_ones_timer_after_a_restart(project, script):
    agent = await script("""
        clearTimeout(context.get("timer"));
        context.set("timer", setTimeout(() => node.send(msg), msg.ms));
    """)
    first = await started(agent, {"ms": 3_600_000})
    agent = await project.open()
    assert await sent(agent, await agent.invoke("start", {"ms": 1})) == [("main", {"ms": 1})]
    cleared = await agent.result(first, timeout=5)
    assert (cleared.status, await sent(agent, cleared)) == ("completed", [])


async def test_a_cancelled_run_takes_its_timer_with_it(script):
    agent = await script("setTimeout(() => node.send(msg), 3_600_000)")
    run_id = await started(agent, {})
    await agent.cancel(run_id)
    assert (await agent.result(run_id)).status == "cancelled"
    assert not agent.engine.state.scope("timers:main/fn")


async def test_each_tick_of_an_interval_starts_a_run(script):
    agent = await script(
        "let left = 3; const id = setInterval(() => { node.send({left}); if (!--left) clearInterval(id); }, 5)"
    )
    ticks = []
    agent.engine.observers.append(lambda _, result: result.trigger == "fn" and ticks.append(result.output))
    await agent.invoke("start", {})
    await until(lambda: len(ticks) >= 3)
    await asyncio.sleep(0.03)
    assert ticks == [{"left": 3}, {"left": 2}, {"left": 1}]


async def test_a_deploy_replaces_the_intervals_of_start_up_code(project, script):
    agent = await script("", initialize='setInterval(() => flow.set("old", true), 5)')
    state = agent.engine.state
    await until(lambda: state.get("flow:main", "old"))
    project.flow(
        flow_of("", initialize='flow.set("old", false); setInterval(() => flow.set("new", true), 30)')
    )
    await agent.deploy()
    await until(lambda: state.get("flow:main", "new"))
    assert state.get("flow:main", "old") is False


async def test_messages_wait_for_start_up_code(script):
    agent = await script(
        'return {greeting: global.get("greeting")}',
        initialize='await new Promise((resume) => setTimeout(resume, 100)); global.set("greeting", "hello")',
    )
    assert (await agent.invoke("start", {})).output == {"greeting": "hello"}


async def test_failed_start_up_code_fails_each_message_with_its_line(script):
    agent = await script("return msg", initialize="\nmissing()")
    assert (
        (await agent.invoke("start", {})).error["message"].startswith("Line 2 of initialize: ReferenceError")
    )


async def test_start_up_code_also_runs_without_a_server(project):
    other = {"type": "function", "name": "setUp", "code": "", "initialize": 'flow.set("limit", 7)'}
    project.flow(flow_of('return {limit: flow.get("limit")}', more=[other]))
    async with Agent.open(project.root, mode="command") as agent:
        assert (await agent.invoke("start", {})).output == {"limit": 7}
