import asyncio
import re
from collections import Counter
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.processes import until


def batch(*nodes, each="", after=""):
    """A flow that sends each of `input.items` through these nodes, in a line."""
    names = [re.search(r"name: (\w+)", node)[1] for node in nodes]
    lines = [
        "nodes:",
        "  - {type: trigger, name: start}",
        f'  - {{type: forEach, name: each, items: "{{{{input.items}}}}", {each}}}',
        *(f"  - {node}" for node in nodes),
        "edges:",
        "  - {source: start, target: each}",
        f"  - {{source: each, target: {names[0]}, port: item}}",
        *(f"  - {{source: {a}, target: {b}}}" for a, b in pairwise(names)),
        after,
    ]
    return "\n".join(lines)


def post(site, name="send"):
    return f'{{type: httpRequest, name: {name}, method: POST, url: "{site.url}/{name}/{{{{each}}}}"}}'


DOUBLE = '{type: set, name: double, values: {n: "{{each * 2}}"}}'
CLASSIFY = """
    nodes:
      - {type: webhookTrigger, name: hook, path: batch, responseMode: immediate}
      - {type: forEach, name: each, items: "{{input.items}}", concurrency: 5}
      - {type: aiAgent, name: classify, prompt: "Classify {{input}}"}
      - {type: aiAgent, name: summarise, prompt: "Summarise {{each.results.map(r => r.response).join(' ')}}"}
    edges:
      - {source: hook, target: each}
      - {source: each, target: classify, port: item}
      - {source: each, target: summarise, port: done}
"""


@pytest.mark.slow
async def test_200_items_go_five_at_a_time_and_none_that_finished_repeats_after_kill_9(project, mock):
    under_way, peaks, killed = set(), [], asyncio.Event()

    async def answer(request):
        verb, _, item = request.messages[-1][1].partition(" ")
        if verb == "Summarise":
            return "summary"
        under_way.add(item)
        peaks.append(len(under_way))
        await (killed.wait() if int(item) >= 100 else asyncio.sleep(0.002 * (int(item) % 4)))
        under_way.discard(item)
        return f"c{item}"

    mock.answer = answer
    project.flow(CLASSIFY)
    server = await project.serve()
    run_id = (await server.http.post("/webhook/batch", json={"items": list(range(200))})).json()["runId"]
    await until(lambda: len(mock.requests) == 105)
    await server.kill()
    under_way.clear()
    killed.set()
    await server.start()
    run = (await server.api("GET", f"/runs/{run_id}", wait=True)).json()
    asked = Counter(request.messages[-1][1] for request in mock.requests)
    assert (run["status"], run["response"], max(peaks)) == ("completed", "summary", 5)
    assert {text for text in asked if asked[text] > 1} == {f"Classify {n}" for n in range(100, 105)}
    assert asked["Summarise " + " ".join(f"c{n}" for n in range(200))] == 1


async def test_results_keep_their_order_and_errors_their_place(project):
    project.tools("""
        @tool
        async def work(n: int, wait: int) -> int:
            await asyncio.sleep(wait / 1000)
            if n % 3 == 0:
                raise ValueError("a multiple of three")
            return -n
    """)
    node = '{type: tool, name: work, toolName: work, parameters: {n: "{{input.0}}", wait: "{{input.1}}"}}'
    agent = await project.open(batch(node, each="concurrency: 3, onError: collect"))
    loop = asyncio.get_running_loop()

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3)), max_size=12))
    def holds(items):
        output = (
            asyncio.run_coroutine_threadsafe(agent.invoke("start", {"items": items}), loop).result().output
        )
        assert output["results"] == [-n if n % 3 else None for n, _ in items]
        assert [(e["index"], e["item"], e["node"], e["code"]) for e in output["errors"]] == [
            (index, list(item), "work", "tool_error") for index, item in enumerate(items) if item[0] % 3 == 0
        ]

    await asyncio.to_thread(holds)


async def test_a_failure_starts_nothing_new_and_a_retry_does_only_what_is_left(project, site):
    async def answer(request):
        if request.path == "/send/1":
            return web.Response(status=400)
        await asyncio.sleep(0.1)
        return web.json_response({})

    site.answer = answer
    agent = await project.open(batch(post(site), post(site, "confirm"), each="concurrency: 2"))
    run = await agent.invoke("start", {"items": [0, 1, 2]})
    assert (run.status, run.error["node"], run.error["index"]) == ("failed", "send", 1)
    assert sorted(arrival.path for arrival in site.received) == ["/send/0", "/send/1"]
    site.answer = lambda request: web.json_response({})
    await agent.retry(run.id)
    assert len((await agent.result(run.id)).output["results"]) == 3
    later = sorted(arrival.path for arrival in site.received[2:])
    assert later == ["/confirm/0", "/confirm/1", "/confirm/2", "/send/1", "/send/2"]


async def test_each_item_has_its_own_approval_across_a_restart(project, site):
    agent = await project.open(batch("{type: approval, name: ok}", post(site), each="concurrency: 3"))
    run = await agent.invoke("start", {"items": ["a", "b", "c"]})
    assert run.status == "approval"
    agent = await project.crash()
    for approval in (await project.api("GET", "/approvals")).json()["items"]:
        await agent.decide(approval["id"], approval["arguments"] != "b")
        run = await agent.result(run.id)
    assert run.status == "completed"
    assert sorted(arrival.path for arrival in site.received) == ["/send/a", "/send/c"]


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_a_batch_that_ends_early_withdraws_its_approvals(project, site, ending):
    site.answer = lambda request: web.Response(status=400)
    agent = await project.open(batch("{type: approval, name: ok}", post(site), each="concurrency: 3"))
    run = await agent.invoke("start", {"items": list(range(9))})
    first = (await project.api("GET", "/approvals")).json()["items"][0]
    await (agent.cancel(run.id) if ending == "cancelled" else agent.decide(first["id"], True))
    assert (await agent.result(run.id)).status == ending
    assert (await project.api("GET", "/approvals")).json()["items"] == []
    assert len((await project.api("GET", "/approvals", status="all")).json()["items"]) == 3


async def test_a_cut_off_item_is_uncertain_and_is_not_sent_again(project, site):
    site.answer = lambda request: asyncio.Future() if request.path == "/send/1" else web.json_response({})
    agent = await project.open(batch(post(site)))
    run_id = (
        await project.api("POST", "/runs", {"trigger": "start", "input": {"items": [0, 1, 2]}}, wait=False)
    ).json()["id"]
    await until(lambda: len(site.received) == 2)
    agent = await project.crash()
    assert (await agent.result(run_id)).status == "uncertain"
    await agent.resolve(run_id, True, "by hand")
    assert (await agent.result(run_id)).output["results"][1] == "by hand"
    assert [arrival.path for arrival in site.received] == ["/send/0", "/send/1", "/send/2"]


@pytest.mark.slow
async def test_10000_items_take_linear_storage_and_let_other_runs_through(project):
    agent = await project.open(batch(DOUBLE))
    written = []
    commit = agent.engine.store.commit

    async def counting(rows, deletions=()):
        written.append(sum(len(field) for row in rows for field in row if isinstance(field, bytes)))
        await commit(rows, deletions)

    agent.engine.store.commit = counting
    await agent.invoke("start", {"items": list(range(1000))})
    small, written[:] = sum(written), []
    large = asyncio.create_task(agent.invoke("start", {"items": list(range(10_000))}))
    await asyncio.sleep(0)
    assert (await agent.invoke("start", {"items": [4]})).output["results"] == [{"n": 8}]
    assert not large.done()
    assert (await large).output["results"] == [{"n": 2 * n} for n in range(10_000)]
    assert sum(written) < 13 * small


async def test_batches_nest(project):
    agent = await project.open(
        batch('{type: forEach, name: inner, items: "{{each}}"}').replace(
            "edges:", '  - {type: set, name: add, values: {n: "{{inner + each.length}}"}}\nedges:'
        )
        + "  - {source: inner, target: add, port: item}"
    )
    run = await agent.invoke("start", {"items": [[1, 2], [], [5]]})
    assert [each["results"] for each in run.output["results"]] == [[{"n": 3}, {"n": 4}], [], [{"n": 6}]]


@pytest.mark.parametrize(
    ("items", "words"),
    [("a,b", "must be a list, and is 'a,b'"), ([0] * 100_001, "100,001 items")],
    ids=["text", "many"],
)
async def test_what_is_not_a_batch_is_refused(project, items, words):
    run = await (await project.open(batch(DOUBLE))).invoke("start", {"items": items})
    assert words in run.error["message"]


def test_the_check_knows_what_an_item_cannot_do(project):
    project.flow(
        batch(
            "{type: say, name: ask, text: Well?, humanInTheLoop: true}",
            after="  - {source: ask, target: each}",
        )
    )
    problems = "\n".join(project.problems())
    assert "leads from an item back here" in problems
    assert '"ask" waits for the user' in problems


async def test_one_retry_mends_all_the_items_that_failed_together(project, site):
    async def down(request):
        await until(lambda: len(site.received) == 3)
        return web.Response(status=409)

    site.answer = down
    agent = await project.open(batch(post(site), each="concurrency: 3"))
    run = await agent.invoke("start", {"items": [0, 1, 2, 3]})
    site.answer = lambda request: web.Response()
    await agent.retry(run.id)
    assert ((await agent.result(run.id)).status, len(site.received)) == ("completed", 7)


async def test_a_batch_fails_with_the_index_of_its_own_item_and_not_of_an_inner_one(project, site):
    site.answer = lambda request: web.Response(status=400 if request.path.endswith("bad") else 200)
    send = f'{{type: httpRequest, name: send, url: "{site.url}/{{{{inner}}}}"}}'
    flow = batch('{type: forEach, name: inner, items: "{{each}}"}', send)
    agent = await project.open(flow.replace("target: send}", "target: send, port: item}"))
    run = await agent.invoke("start", {"items": [[], [], ["bad"]]})
    assert (run.error["node"], run.error["index"]) == ("send", 2)
