"""What must hold between processes. `front` only takes requests, and the project's own agent also works."""

import asyncio
import json
import os
from collections import Counter

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from headrace import HeadraceError
from headrace.cluster import commands, partitions
from headrace.cluster.placement import singleton_flows
from headrace.store import postgres
from tests.engine.test_operators import GATED
from tests.processes import until

CHAT = """
    nodes:
      - {type: webhookTrigger, name: in}
      - {type: aiAgent, name: agent, prompt: "{{in.body.text}}"}
      - {type: simpleMemory, name: history, sessionId: "{{in.body.user}}"}
    edges: [{source: in, target: agent}, {source: history, target: agent, type: memory}]
"""
COUNTER = """
    nodes:
      - {type: trigger, name: count}
      - {type: function, name: add, code: "flow.set('n', (flow.get('n') ?? 0) + 1); return {n: flow.get('n')}"}
    edges: [{source: count, target: add}]
"""


def saying(text):
    return f"""
        nodes: [{{type: trigger, name: go}}, {{type: say, name: s, text: {text}}}]
        edges: [{{source: go, target: s}}]
    """


def posting(site, more=""):
    return f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: "{{{{input}}}}", {more}}}
        edges: [{{source: go, target: post}}]
    """


async def start(agent, trigger, input, session_id=None):
    return f"{await agent.engine.start_once(None, **agent.admission(trigger, input, session_id)):016x}"


async def test_a_stream_reaches_the_server_that_holds_the_caller(project, mock):
    await project.open(CHAT)
    front = await project.join(serversWork=False)
    mock.script(text := "a few words and " + "ü" * 20_000)
    events = [event async for event in front.stream("in", {"user": "a", "text": "hi"})]
    tokens = [event["text"] for event in events if event["type"] == "token"]
    assert (len(tokens), "".join(tokens), events[-1]["run"].response) == (5, text, text)


async def test_turns_reach_a_history_in_the_order_of_their_arrival(project, mock):
    agents = [await project.open(CHAT), await project.join()]
    agents[0].engine.ids.skip_past(agents[0].engine.ids.next() + 2**40)  # Its clock is far ahead.
    runs = [await start(agents[n % 2], "in", {"user": "a", "text": f"turn {n}"}) for n in range(10)]
    await asyncio.gather(*map(agents[0].result, runs))
    assert [text for role, text in mock.requests[-1].messages if role == "user"] == [
        f"turn {n}" for n in range(10)
    ]


async def test_a_history_that_is_named_late_still_takes_one_turn_at_a_time(project, mock):
    flow = """
        nodes:
          - {type: trigger, name: go}
          - {type: set, name: find, values: {user: same}}
          - {type: aiAgent, name: agent, prompt: hello}
          - {type: simpleMemory, name: history, sessionId: "{{find.user}}"}
        edges:
          - {source: go, target: find}
          - {source: find, target: agent}
          - {source: history, target: agent, type: memory}
    """
    agents = [await project.open(flow), await project.join()]
    await asyncio.gather(*(agents[n % 2].invoke("go", {}) for n in range(8)))
    assert [len(request.messages) for request in mock.requests] == list(range(1, 16, 2))


async def test_one_idempotency_key_starts_one_run(project, site):
    agents = [await project.open(posting(site)), await project.join()]
    runs = await asyncio.gather(*(agents[n % 2].invoke("go", "x", idempotency_key="k") for n in range(8)))
    assert (len({run.id for run in runs}), len(site.received)) == (1, 1)


async def test_one_once_key_acts_once(project, site):
    site.answer = lambda request: asyncio.sleep(0.3, web.json_response({"ok": True}))
    agents = [await project.open(posting(site, 'onceKey: "{{input}}"')), await project.join()]
    runs = await asyncio.gather(*(agents[n % 2].invoke("go", "x") for n in range(8)))
    assert ([run.output["body"] for run in runs], len(site.received)) == ([{"ok": True}] * 8, 1)


async def test_a_full_worker_makes_room_for_the_partition_that_holds_its_lock(project, site):
    project.configure(concurrency=1, failover=3)
    agent = await project.open(posting(site, 'onceKey: "{{input}}"'))
    await agent.invoke("go", "first")
    [(effect,)] = await agent.database.fetch("SELECT effect FROM once")
    name = agent.connections.placement.name(("once", effect, "x"))
    await agent.database.fetch("INSERT INTO holds VALUES (?, 'dead')", (name,))
    run = await start(agent, "go", "x")

    async def is_waiting():
        return await agent.database.fetch("SELECT COUNT(*) FROM holds WHERE name = ?", (name,)) == [(2,)]

    await until(is_waiting)
    await agent.database.fetch("INSERT INTO lanes VALUES ('dead', 1, 0, now())")
    assert (await agent.result(run)).status == "completed"


async def test_all_workers_draw_on_one_budget(project, mock):
    agents = [await project.open(CHAT + "    budget: {modelCalls: 5, per: 1h}"), await project.join()]
    runs = await asyncio.gather(*(agents[n % 2].invoke("in", {"user": n, "text": "hi"}) for n in range(12)))
    assert Counter(run.error and run.error["code"] for run in runs) == {None: 5, "budget_exceeded": 7}
    assert len(mock.requests) == 5


async def test_a_guard_knows_what_any_server_let_through(project, site):
    flow = f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: guard, name: limit, value: "{{{{input.to}}}}", maxChange: 5, per: 1h, initial: 0}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: "{{{{limit.value}}}}"}}
        edges: [{{source: go, target: limit}}, {{source: limit, target: post}}]
    """
    agents = [await project.open(flow), await project.join()]
    for number, value in enumerate((4, -4, 5, 9)):
        await agents[number % 2].invoke("go", {"to": value})
    assert [float(arrival.body) for arrival in site.received] == [4, 5]


async def test_flow_context_has_one_owner_and_outlives_it(project):
    first = await project.open(COUNTER)
    await first.invoke("count", {})
    second = await project.join()
    runs = await asyncio.gather(*((first, second)[n % 2].invoke("count", {}) for n in range(9)))
    assert sorted(run.output["n"] for run in runs) == list(range(2, 11))
    await project.close()
    assert (await second.invoke("count", {})).output == {"n": 11}


async def test_a_variable_may_have_a_very_long_name(project):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: swap}
          - type: function
            name: f
            code: "const was = flow.get(msg.name) ?? null; flow.set(msg.name, msg.value); return {was}"
        edges: [{source: swap, target: f}]
    """)
    name = os.urandom(5000).hex()
    for input, was in [({"value": 1}, None), ({}, 1), ({}, None)]:
        assert (await agent.invoke("swap", {"name": name, **input})).output == {"was": was}
        agent = await project.open()


async def test_only_flows_that_can_reach_shared_state_need_the_owner(project):
    project.flow(COUNTER, "counter")
    project.flow(
        COUNTER.replace(
            "flow.set('n', (flow.get('n') ?? 0) + 1); return {n: flow.get('n')}", "return msg"
        ).replace("count", "echo"),
        "pure",
    )
    jumping = """
        nodes: [{type: trigger, name: t}, {type: jumpToNode, name: j, targetNodeId: counter/add}]
        edges: [{source: t, target: j}]
    """
    project.flow(jumping, "jumping")
    agent = await project.open(CHAT)
    assert singleton_flows(agent.engine.graph) == {"counter", "jumping"}
    assert [(await agent.invoke("echo", {"a": n})).output for n in (1, 2)] == [{"a": 1}, {"a": 2}]


async def test_a_session_keeps_its_order_when_a_deploy_gives_its_flow_to_the_owner(project):
    agent = await project.open(GATED.replace("EXPIRES", "1h"))
    await agent.invoke("start", "it", session_id="s")
    project.flow(COUNTER)
    await agent.deploy()
    later = await start(agent, "count", {}, "s")
    assert (await agent.invoke("count", {})).output == {"n": 1}
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await agent.decide(approval["id"], True)
    assert (await agent.result(later)).output == {"n": 2}


async def test_a_deploy_reaches_everyone_and_a_restart_does_not_undo_it(project):
    await project.open(saying("old"))
    front = await project.join(serversWork=False)
    project.flow(saying("new"))
    version = (await front.deploy()).version
    await until(lambda: project.agent.deployment.version == version)
    assert (await project.agent.invoke("go")).response == "new"
    assert (await (await project.open(saying("old"))).invoke("go")).response == "new"


async def test_a_draft_shows_on_every_server(project):
    await project.open(saying("old"))
    other = await project.join()
    assert (await project.api("POST", "/flows", {"name": "sketch"})).is_success
    await until(lambda: other.engine.state.get("editor.drafts", "flows/sketch.yaml"))


async def test_an_approval_is_decided_anywhere_and_once(project):
    await project.open(GATED.replace("EXPIRES", "1h"))
    front = await project.join(serversWork=False)
    run = await project.agent.invoke("start", "it")
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    deciding = (front.decide(approval["id"], True), project.agent.decide(approval["id"], False))
    yes, no = await asyncio.gather(*deciding, return_exceptions=True)
    assert isinstance(yes, HeadraceError) != isinstance(no, HeadraceError)
    assert (await front.result(run.id)).response == ("rejected" if isinstance(yes, HeadraceError) else "sent")


async def test_a_schedule_fires_once_also_across_a_change_of_owner(project, site):
    flow = posting(site).replace("type: trigger,", "type: scheduleTrigger, every: 0.3, overlap: queue,")
    await project.open(flow)
    await until(lambda: site.received)
    await project.join()
    await until(lambda: len(site.received) >= 5)
    await project.close()
    before = len(site.received)
    await until(lambda: len(site.received) >= before + 3)
    ticks = [json.loads(arrival.body)["timestamp"] for arrival in site.received]
    assert ticks == sorted(set(ticks))


async def test_mqtt_goes_on_elsewhere_when_its_owner_is_killed(project, mosquitto):
    project.cluster["serversWork"] = False
    project.settings(mosquitto.settings)
    agent = await project.open("""
        nodes:
          - {type: mqttIn, name: in, topic: in, qos: 1}
          - type: function
            name: add
            code: "flow.set('all', [...flow.get('all') ?? [], msg.payload]); return {payload: flow.get('all')}"
          - {type: mqttOut, name: out, topic: out, qos: 1}
        edges: [{source: in, target: add}, {source: add, target: out}]
    """)
    client, owner = await mosquitto.client("out"), await project.work()

    async def is_subscribed():
        return (await agent.brokers())[0]["subscriptions"]

    await until(is_subscribed)
    await client.publish("in", 1)
    await until(lambda: client.values)
    await project.join(serversWork=True)

    async def is_settled():
        return not await agent.engine.store.unfinished()

    await until(is_settled)
    await owner.kill()
    await client.publish("in", 2)
    await until(lambda: len(client.values) == 2)
    assert client.values == [[1], [1, 2]]


async def test_a_deploy_returns_once_the_owner_has_subscribed(project, mosquitto):
    project.settings(mosquitto.settings)
    await project.open()
    front = await project.join(serversWork=False)
    for topic in "ab":
        project.flow(f"nodes: [{{type: mqttIn, name: in, topic: {topic}}}]")
        await front.deploy()
        assert (await front.brokers())[0]["subscriptions"] == [topic]


async def test_a_worker_that_has_lost_its_lease_neither_writes_nor_acts(project, mock, site):
    answered = asyncio.Event()

    async def answer(request):
        return "stale" if len(mock.requests) == 1 and await answered.wait() else "fresh"

    mock.answer = answer
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: aiAgent, name: agent, prompt: hi}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: "{{{{agent.response}}}}"}}
        edges: [{{source: go, target: agent}}, {{source: agent, target: post}}]
    """)
    run = await start(agent, "go", None)
    await until(lambda: mock.requests)
    [(partition,)] = await agent.database.fetch("SELECT lane FROM queue")
    assert await partitions.Lease(agent.database, partition, 1).take()
    answered.set()
    assert (await agent.result(run)).status == "completed"
    assert [arrival.body for arrival in site.received] == [b"fresh"]


async def test_an_order_that_no_worker_takes_is_withdrawn(project, monkeypatch):
    project.configure(serversWork=False)
    agent = await project.open(saying("hello"))
    run = await start(agent, "go", None)
    monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.2)
    with pytest.raises(HeadraceError, match="nothing was changed"):
        await agent.cancel(run)
    await project.join(serversWork=True)
    assert (await agent.result(run)).status == "completed"


async def test_a_run_that_temporal_never_heard_of_is_not_lost(project, monkeypatch):
    await project.open(saying("hello"))
    front = await project.join(serversWork=False)
    monkeypatch.setattr(front.connections, "deliver", lambda call: asyncio.sleep(0))
    assert (await front.invoke("go")).response == "hello"


async def test_temporal_sees_no_payload_id_or_secret(project, mock):
    agent = await project.open(CHAT)
    mock.script("private answer")
    await agent.invoke(
        "in", {"user": "private user", "text": "private question"}, session_id="private session"
    )
    client, queue = await agent.connections.temporal.client(), agent.connections.temporal.partitions_queue

    async def histories():
        found = client.list_workflows(f"TaskQueue = '{queue}' AND ExecutionStatus = 'Completed'")
        return [history async for history in found.map_histories()]

    stored = b"".join(event.SerializeToString() for each in await until(histories) for event in each.events)
    assert b"advance" in stored
    assert not any(word in stored for word in (b"private", b"main", b"tests-only"))


@given(st.text("\0\1\2\3a"))
def test_text_survives_the_hiding_of_nul(text):
    hidden = postgres._hide_nul(text)
    assert ("\0" in hidden, postgres._restore_nul(hidden)) == (False, text)


@pytest.mark.parametrize("text", ["nul\0", "\1\3\1\2\0", "'; -- ? $1 é"])
async def test_any_text_is_stored_as_it_is(project, text):
    agent = await project.open()
    await agent.database.transact([("INSERT INTO sources VALUES (?, ?)", (text, text))])
    assert await agent.database.fetch("SELECT text FROM sources WHERE digest = ?", (text,)) == [(text,)]
