import asyncio
from itertools import pairwise

import pytest
from aiohttp import web

from headrace.store.rows import RunRow


async def path_of(agent, run):
    return (await agent.trace(run.id))["path"]


BRANCHING = """
    nodes:
      - {type: trigger, name: start}
      - {type: set, name: big, values: {size: big}}
      - {type: set, name: medium, values: {size: medium}}
      - {type: set, name: small, values: {size: small}}
      - {type: junction, name: after}
    edges:
      - {source: start, target: small, type: logicalCondition, condition: else}
      - {source: start, target: big, type: logicalCondition, condition: input.n > 100}
      - {source: start, target: medium, type: logicalCondition, condition: "({ input }) => input.n > 10"}
      - {source: big, target: after}
      - {source: medium, target: after}
      - {source: small, target: after}
"""


@pytest.mark.parametrize(("n", "size"), [(500, "big"), (50, "medium"), (5, "small")])
async def test_the_first_condition_that_holds_wins_and_both_sides_reach_what_follows(project, n, size):
    agent = await project.open(BRANCHING)
    run = await agent.invoke("start", {"n": n})
    assert (run.status, run.output) == ("completed", {"n": n, "size": size})
    assert await path_of(agent, run) == ["start", size, "after"]


async def test_the_trace_says_when_no_condition_held(project):
    agent = await project.open("""
        nodes: [{type: trigger, name: start}, {type: junction, name: never}]
        edges: [{source: start, target: never, condition: "false"}]
    """)
    trace = await agent.trace((await agent.invoke("start")).id)
    assert trace["status"] == "completed"
    assert "No condition held" in trace["steps"][-1]["end"]


async def test_branches_overlap_and_merge_waits_for_all_that_can_come(project, site):
    both_arrived = asyncio.Barrier(2)

    async def answer(request):
        await both_arrived.wait()
        return web.Response(text=request.path)

    site.answer = answer
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: httpRequest, name: a, url: "{site.url}/a"}}
          - {{type: httpRequest, name: b, url: "{site.url}/b"}}
          - {{type: junction, name: maybe}}
          - {{type: merge, name: all}}
        edges:
          - {{source: start, target: a}}
          - {{source: start, target: b}}
          - {{source: start, target: maybe}}
          - {{source: maybe, target: all, condition: "false"}}
          - {{source: a, target: all}}
          - {{source: b, target: all}}
    """)
    run = await agent.invoke("start")
    assert {name: output["body"] for name, output in run.output.items()} == {"a": "/a", "b": "/b"}
    assert (await path_of(agent, run)).count("all") == 1


async def test_a_node_reached_twice_runs_twice(project):
    agent = await project.open("""
        nodes: [{type: trigger, name: start}, {type: junction, name: a}, {type: junction, name: end}]
        edges: [{source: start, target: a}, {source: start, target: end}, {source: a, target: end}]
    """)
    assert (await path_of(agent, await agent.invoke("start"))).count("end") == 2


async def test_a_merge_loses_no_value_when_one_source_arrives_twice(project):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: set, name: a, values: {n: 1}}
          - {type: set, name: b, values: {n: 2}}
          - {type: junction, name: j}
          - {type: merge, name: m}
        edges: [{source: start, target: a}, {source: start, target: b},
                {source: a, target: j}, {source: b, target: j}, {source: j, target: m}]
    """)
    steps = (await agent.trace((await agent.invoke("start")).id))["steps"]
    assert [step["output"] for step in steps if step["node"] == "m"] == [{"j": {"n": 1}}, {"j": {"n": 2}}]


LOOP = """
    maxSteps: 50
    nodes:
      - {type: trigger, name: start}
      - {type: set, name: count, values: {n: "{{input.n + 1}}"}}
    edges:
      - {source: start, target: count}
      - {source: count, target: count, condition: input.n < start.until}
      - {source: count, target: __end__, condition: else}
      - {source: count, target: count, port: error}
"""


async def test_loops_run_under_a_step_limit_that_cannot_be_routed_around(project):
    agent = await project.open(LOOP)
    assert (await agent.invoke("start", {"n": 0, "until": 40})).output["n"] == 40
    run = await agent.invoke("start", {"n": 0, "until": 60})
    assert (run.status, run.error["code"]) == ("failed", "step_limit")


async def test_the_error_port_gets_the_error_and_the_input(project):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: set, name: risky, values: {x: "{{input.absent}}"}}
          - {type: junction, name: handler}
        edges: [{source: start, target: risky}, {source: risky, target: handler, port: error}]
    """)
    run = await agent.invoke("start", {"a": 1})
    assert (run.status, run.output["input"]) == ("completed", {"a": 1})
    assert (run.output["error"]["code"], run.output["error"]["node"]) == ("missing_value", "risky")
    assert "input.absent" in run.output["error"]["message"]


async def test_an_unhandled_failure_starts_nothing_new_and_lets_effects_finish(project, site):
    async def answer(request):
        await asyncio.sleep(0.2 if request.path == "/slow" else 0.05)
        return web.Response(status=200 if request.path == "/slow" else 404)

    site.answer = answer
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: httpRequest, name: slow, method: POST, url: "{site.url}/slow"}}
          - {{type: httpRequest, name: broken, url: "{site.url}/broken"}}
          - {{type: httpRequest, name: later, url: "{site.url}/later"}}
          - {{type: delay, name: long, duration: 1h}}
        edges:
          - {{source: start, target: slow}}
          - {{source: start, target: broken}}
          - {{source: start, target: long}}
          - {{source: slow, target: later}}
    """)
    run = await agent.invoke("start")
    assert (run.status, run.error["node"], run.error["status"]) == ("failed", "broken", 404)
    effects = (await agent.trace(run.id))["effects"]
    assert {effect["node"]: effect["status"] for effect in effects} == {"slow": "done", "broken": "failed"}


async def test_a_condition_that_throws_fails_the_run_with_its_source(project):
    agent = await project.open("""
        nodes: [{type: trigger, name: start}]
        edges: [{source: start, target: __end__, condition: input.a.b > 1}]
    """)
    run = await agent.invoke("start", {})
    assert run.error["code"] == "script_error"
    assert "input.a.b > 1" in run.error["message"]


@pytest.mark.parametrize("growing", ['values: {inner: "{{input}}"}', 'memory: {inner: "{{memory}}"}'])
async def test_a_value_that_grows_too_deep_fails_only_its_own_run(project, growing):
    flow = """
        nodes:
          - {type: trigger, name: start}
          - {type: set, name: wrap, GROWING}
          - {type: trigger, name: other}
        edges: [{source: start, target: wrap}, {source: wrap, target: wrap}]
    """
    agent = await project.open(flow.replace("GROWING", growing))
    deep, other = await asyncio.gather(agent.invoke("start", {}), agent.invoke("other"))
    assert (deep.status, other.status) == ("failed", "completed")


async def test_a_large_input_is_stored_once_however_many_steps_add_to_it(project):
    names = ["go", *(f"s{number}" for number in range(20))]
    nodes = "".join(f"  - {{type: set, name: {name}, values: {{{name}: 1}}}}\n" for name in names[1:])
    edges = "".join(f"  - {{source: {a}, target: {b}}}\n" for a, b in pairwise(names))
    agent = await project.open(f"nodes:\n  - {{type: trigger, name: go}}\n{nodes}edges:\n{edges}")
    run = await agent.invoke("go", {"text": "x" * 100_000})
    [row] = await agent.engine.store.find(RunRow, run.number)
    assert len(row.state) < 110_000
    assert (await agent.engine.stored_result(run.number)).output == run.output
    assert run.output.keys() == {"text", *names[1:]}
