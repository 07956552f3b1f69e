"""What Node-RED cannot show about the stream nodes: that they survive crashes, deploys and cancelled runs."""

import asyncio
import json


def flow(**settings):
    nodes = [{"type": "trigger", "name": "start"}, {"name": "it", **settings}]
    return json.dumps({"nodes": nodes, "edges": [{"source": "start", "target": "it"}]})


async def started(agent, *inputs):
    runs = [agent.engine.start(agent.engine.trigger("start"), input) for input in inputs]
    await agent.engine.quiet()
    return [f"{run.id:016x}" for run in runs]


async def emitted(agent, run_id):
    await agent.result(run_id, timeout=10)
    steps = (await agent.trace(run_id))["steps"]
    return [step for step in steps if step["node"] == "it" and step["port"]]


async def test_a_queue_keeps_its_order_and_pace_over_a_crash_and_a_cancelled_run(project):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: rateLimit, name: it, per: 1h, flush: "{{input.flush ?? null}}"}
          - {type: function, name: note, code: 'flow.set("passed", [...flow.get("passed") ?? [], msg.n])'}
        edges: [{source: start, target: it}, {source: it, target: note}]
    """)
    runs = await started(agent, *({"n": n} for n in range(5)))
    await agent.cancel(runs[1])
    agent = await project.crash()
    await started(agent, {"flush": 2})
    assert agent.engine.state.get("flow:main", "passed") == [0, 2, 3]


async def test_a_watchdog_expires_once_after_a_crash_with_the_latest_message(project):
    agent = await project.open(flow(type="watchdog", after=0.4))
    first, second = await started(agent, 1, 2)
    agent = await project.crash()
    sent = [[(step["port"], step["output"]) for step in await emitted(agent, run)] for run in (first, second)]
    assert sent == [[("main", 1)], [("expired", 2)]]


async def test_a_join_and_a_deadband_remember_over_a_crash(project):
    for settings, outputs in (
        ({"type": "join", "build": "array", "count": 2}, [[1, 1]]),
        ({"type": "deadband"}, []),
    ):
        await (await project.open(flow(**settings))).invoke("start", {"payload": 1})
        agent = await project.crash()
        run = await agent.invoke("start", {"payload": 1})
        assert [step["output"]["payload"] for step in await emitted(agent, run.id)] == outputs


async def test_a_join_that_times_out_leaves_nothing_stored(project):
    agent = await project.open(flow(type="join", build="object", timeout=0.05))
    runs = await asyncio.gather(*(agent.invoke("start", {"topic": topic, "payload": 1}) for topic in "ab"))
    assert runs[0].output["payload"] == {"a": 1, "b": 1}
    assert not any(
        agent.engine.state.scope(f"{kind}:main/it") for kind in ("join", "joined", "joinPlaces", "alarms")
    )


async def test_a_catch_takes_failures_without_edges(project):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: placeholder, name: gap, reason: Not yet.}
          - {type: catch, name: failed}
        edges: [{source: start, target: gap}]
    """)
    run = await agent.invoke("start", {"n": 1})
    assert (run.status, run.output["n"], run.output["error"]["source"]["id"]) == ("completed", 1, "gap")


async def test_the_latest_message_of_a_key_keeps_its_place_over_a_crash(project):
    settings = {"type": "rateLimit", "mode": "latest", "per": "1h", "flush": "{{input.flush ?? null}}"}
    agent = await project.open(flow(**settings))
    runs = await started(agent, *({"topic": topic} for topic in "aba"))
    agent = await project.crash()
    await started(agent, {"flush": 1})
    assert [(await emitted(agent, runs[at]))[0]["port"] for at in (0, 2)] == ["dropped", "main"]
    assert len(agent.engine.state.scope("waiting:main/it")) == 1


async def test_a_join_follows_its_settings_after_a_deploy(project):
    outputs = []
    for settings in ({"build": "object"}, {"build": "string"}, {"build": "string", "separator": "+"}):
        agent = await project.open(flow(type="join", count=1, accumulate=True, **settings))
        outputs.append((await agent.invoke("start", {"topic": "a", "payload": 1})).output["payload"])
    assert outputs == [{"a": 1}, "1", "1+1"]


async def test_odd_parts_do_not_block_a_join(project):
    agent = await project.open(flow(type="join"))
    refused = await agent.invoke("start", {"payload": 0, "parts": {"id": "x", "ch": 5}})
    assert '"parts" does not have the format of a split' in refused.error["message"]
    for index, more in enumerate(({}, {"type": "object", "key": "a"})):
        parts = {"id": "x", "index": index, "count": 2} | more
        run = await agent.invoke("start", {"payload": index, "parts": parts})
    assert run.output == {"payload": [0, 1]}
