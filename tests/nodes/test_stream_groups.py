"""The stream nodes keep senders apart: by `key`, and by the caller's session."""

import pytest

from tests.factory.conftest import bench  # noqa: F401
from tests.nodes.test_streams import emitted, flow, started


async def outputs(agent, *messages):
    """For each message in turn, the payloads that leave by `main` in its run."""
    runs = [await agent.invoke("start", message) for message in messages]
    steps = [await emitted(agent, run.id) for run in runs]
    return [[step["output"]["payload"] for step in each if step["port"] == "main"] for each in steps]


def taking_turns(field, *payloads, **more):
    return [{field: "ab"[at % 2], "payload": payload, **more} for at, payload in enumerate(payloads)]


@pytest.mark.parametrize("field", ["topic", "sessionId"])
@pytest.mark.parametrize(
    ("settings", "payloads", "wanted"),
    [
        ({"type": "join", "build": "array", "count": 2}, [1, 2, 3, 4], [[], [], [[1, 3]], [[2, 4]]]),
        ({"type": "join", "build": "string", "count": 2}, "abcd", [[], [], ["ac"], ["bd"]]),
        ({"type": "split", "stream": True}, ["2", "9", "1\n", "9\n"], [[], [], ["21"], ["99"]]),
        ({"type": "deadband"}, [1, 1, 1, 2], [[1], [1], [], [2]]),
        ({"type": "watchdog", "after": "never"}, [1, 2, 3, 4], [[1], [2], [], []]),
    ],
)
async def test_two_senders_are_not_mixed(project, field, settings, payloads, wanted):
    agent = await project.open(flow(**settings, **({"key": "topic"} if field == "topic" else {})))
    assert await outputs(agent, *taking_turns(field, *payloads)) == wanted


@pytest.mark.parametrize("mode", ["drop", "burst"])
async def test_each_key_has_a_rate_of_its_own(project, mode):
    agent = await project.open(flow(type="rateLimit", mode=mode, per="1h", key="topic"))
    assert await outputs(agent, *taking_turns("topic", 1, 2, 3, 4)) == [[1], [2], [], []]


async def test_one_keys_queue_holds_up_no_other(project):
    agent = await project.open(flow(type="rateLimit", per="1h", key="topic"))
    await started(agent, {"topic": "a"}, {"topic": "a"})
    assert await outputs(agent, {"topic": "b", "payload": 1}) == [[1]]


async def test_sequences_that_senders_number_themselves_are_not_mixed(project):
    agent = await project.open(flow(type="join", key="topic"))
    messages = [
        message | {"parts": {"id": 1, "index": at // 2, "count": 2}}
        for at, message in enumerate(taking_turns("topic", 1, 2, 3, 4))
    ]
    assert await outputs(agent, *messages) == [[], [], [[1, 3]], [[2, 4]]]


async def test_neither_a_key_nor_a_reset_reaches_another_session(project):
    agent = await project.open(flow(type="join", build="array", count=2, key="topic"))
    own = {"sessionId": "a", "topic": "t"}
    others = [{"sessionId": "b", "topic": "t"}, {"topic": "\ta\tt"}, {"sessionId": "b", "reset": True}]
    messages = [own | {"payload": 1}, *(each | {"payload": 0} for each in others), own | {"payload": 2}]
    assert await outputs(agent, *messages) == [[], [], [], [], [[1, 2]]]


async def test_sessions_can_be_joined_on_purpose(project):
    agent = await project.open(flow(type="join", build="array", count=2, acrossSessions=True))
    assert await outputs(agent, *taking_turns("sessionId", 1, 2)) == [[], [[1, 2]]]


async def test_a_run_that_waits_in_a_watchdog_gives_up_its_sessions_turn(bench):  # noqa: F811
    await bench.open("""
    nodes:
      - {type: trigger, name: in}
      - {type: watchdog, name: alive, after: 1m}
      - {type: set, name: count, memory: {n: "{{(memory.n ?? 0) + 1}}"}}
      - {type: mqttOut, name: alarm, topic: silent, payload: "{{memory.n}}"}
    edges:
      - {source: in, target: count}
      - {source: count, target: alive}
      - {source: alive, port: expired, target: alarm}
    """)
    for seconds in (40, 40, 40):
        bench.engine.start(bench.engine.trigger("in"), {}, session_id="oven")
        await bench.wait(seconds)
        await bench.open()
    assert bench.sent == []
    await bench.wait(30)
    assert [each["payload"] for each in bench.sent] == [3]


async def test_a_key_is_found_in_a_webhooks_body_as_a_template_finds_it(project):
    await project.open("""
        nodes:
          - {type: webhookTrigger, name: in}
          - {type: join, name: pair, build: array, count: 2, key: topic, property: body.payload}
          - {type: webhookResponse, name: out, body: "{{input.body.payload}}"}
        edges: [{source: in, target: pair}, {source: pair, target: out}]
    """)
    replies = [
        await project.http.post("/webhook/in", json=each) for each in taking_turns("topic", 1, 2, 3, 4)
    ]
    assert [each.json() for each in replies[2:]] == [[1, 3], [2, 4]]


async def test_a_join_with_only_a_count_collects_an_array_for_each_key(project):
    agent = await project.open(flow(type="join", count=2, key="topic"))
    assert await outputs(agent, *taking_turns("topic", 1, 2, 3, 4)) == [[], [], [[1, 3]], [[2, 4]]]
