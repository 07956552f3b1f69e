import asyncio
import random
import time

import pytest

from headrace.integrations.mqtt import deliver, readings
from tests.factory.conftest import connected
from tests.mock_models import Fail
from tests.processes import until

ASKING = """
      - {type: trigger, name: ask}
      - {type: function, name: flag, code: "const was = flow.get('agentstate'); if (msg.to) flow.set('agentstate', msg.to); return {was}"}
"""  # noqa: E501


def flow(states="", more="", edges="- {source: states, target: out}"):
    return f"""
    nodes:
      - {{type: mqttIn, name: sensors, topic: factory/#}}
      - {{type: agentStates, name: states, systemPrompt: Optimize., environmentDescription: Sensors., {states}}}
      - {{type: mqttOut, name: out, topic: seen, payload: "{{{{states}}}}"}}
      {more}
    edges:
      - {{source: sensors, target: states}}
      {edges}
      {"- {source: ask, target: flag}" * (ASKING in more)}
    """


def states(bench):
    return [each["payload"]["state"] for each in bench.sent]


async def feed(bench, seconds, topic="factory/t"):
    for _ in range(seconds):
        deliver(bench.engine, topic, 1)
        await bench.wait(1)


@pytest.mark.slow
async def test_the_whole_cycle_on_a_real_broker(plant, project, mosquitto):
    seen = await mosquitto.client("seen")
    await plant(flow("initialDelay: 3, every: 0.1", ASKING))
    began = time.time()
    for topic, payload in [("temperature", 20), ("pressure", {"bar": 2}), ("temperature", 21)]:
        await mosquitto.publish(f"factory/{topic}", payload)
    [first] = await until(lambda: seen.values)
    assert time.time() - began >= 3
    assert first["state"] == {"factory/temperature": 21, "factory/pressure": {"bar": 2}}
    assert (first["sysPrompt"], first["envPrompt"]) == ("Optimize.", "Sensors.")

    await mosquitto.publish("factory/temperature", 22)
    await asyncio.sleep(0.5)
    assert len(seen.values) == 1
    assert (await project.api("GET", "/states")).json()["items"][0]["topics"] == 1

    await project.agent.invoke("ask", {"to": "recieved"})
    await until(lambda: len(seen.values) == 2)
    assert seen.values[1]["state"] == {"factory/temperature": 22}
    assert (await project.agent.invoke("ask", {})).output["was"] == ""
    assert (await project.api("GET", "/states")).json()["items"][0]["topics"] == 0
    runs = (await project.api("GET", "/runs")).json()["items"]
    assert sorted(run["trigger"] for run in runs) == ["ask", "ask", "states", "states"]


async def test_a_flag_that_is_set_early_waits_for_data(bench):
    await bench.open(flow(more=ASKING))
    await feed(bench, 1)
    await bench.wait(28.9)
    assert not bench.sent
    await bench.wait(0.2)
    await bench.agent.invoke("ask", {"to": "received"})
    await bench.wait(100)
    assert len(bench.sent) == 1
    deliver(bench.engine, "factory/a", 1)
    deliver(bench.engine, "factory/b", 2)
    await bench.wait(1)
    assert states(bench)[1] == {"factory/a": 1, "factory/b": 2}


async def test_without_a_script_the_cycle_keeps_its_own_pace(bench):
    await bench.open(flow("initialDelay: 1"))
    await feed(bench, 45)
    assert len(bench.sent) == 5


@pytest.mark.parametrize("edge", ["", "- {source: agent, port: error, target: ignore}"])
async def test_a_cycle_that_never_gets_to_its_script_is_followed_by_another(bench, mock, edge):
    more = """- {type: aiAgent, name: agent}
      - {type: junction, name: ignore}
      - {type: function, name: again, code: "flow.set('agentstate', 'received')"}"""
    edges = f"- {{source: states, target: agent}}\n      - {{source: agent, target: again}}\n      {edge}"
    mock.answer = lambda request: Fail(400)
    await bench.open(flow("initialDelay: 1", more, edges))
    await feed(bench, 25)
    assert len(mock.requests) == 3
    assert mock.requests[0].system == "Optimize."
    assert 'Sensors.\\n\\nCurrent state:\\n{"factory/t":1}' in str(mock.requests[0].messages)


async def test_the_cache_and_the_timer_survive_a_restart(bench):
    await bench.open(flow())
    deliver(bench.engine, "factory/raw", b"\xff\x00")
    await bench.wait(10)
    await bench.open(down_for=15)
    await bench.agent.deploy()
    await bench.wait(4.9)
    assert not bench.sent
    await bench.wait(0.2)
    assert states(bench) == [{"factory/raw": b"\xff\x00"}]
    assert bench.sent[0]["payload"]["ages"] == {"factory/raw": 30}


async def test_after_a_long_stop_nothing_is_decided_on_old_readings_alone(bench):
    await bench.open(flow())
    await feed(bench, 1)
    await bench.open(down_for=3600)
    await bench.wait(100)
    assert not bench.sent
    await feed(bench, 1, "factory/new")
    assert states(bench) == [{"factory/new": 1, "factory/t": 1}]


async def test_a_restart_gives_sensors_a_moment_before_it_calls_them_stale(bench):
    await bench.open(flow("require: {factory/t: 5}"))
    await feed(bench, 1)
    await bench.open(down_for=40)
    await bench.wait(1)
    await feed(bench, 1)
    assert states(bench) == [{"factory/t": 1}]


@pytest.mark.slow
async def test_an_acknowledged_reading_survives_kill(project, mosquitto):
    project.settings(mosquitto.settings)
    project.flow(flow("initialDelay: 1"))
    seen = await mosquitto.client("seen")
    await connected(server := await project.serve())
    await mosquitto.publish("factory/t", 7)
    await asyncio.sleep(0.2)
    await server.kill()
    await mosquitto.kill()  # So that it cannot send the reading again.
    await mosquitto.start()
    await until(lambda: seen.is_ready)
    await server.start()
    assert (await until(lambda: seen.values))[0]["state"] == {"factory/t": 7}


async def test_cycles_never_overlap_and_a_late_one_does_not_act(bench):
    more, edges = "- {type: delay, name: slow, duration: 90}", "- {source: states, target: slow}"
    await bench.open(flow("initialDelay: 1", more, edges + "\n      - {source: slow, target: out}"))
    await feed(bench, 50)
    await bench.open()
    await feed(bench, 50)
    assert [result.error["code"] for result in bench.ended] == ["stale"]
    assert not bench.sent
    assert (await bench.agent.database.fetch("SELECT count(*) FROM runs")) == [(2,)]


async def test_an_approval_that_nobody_gives_does_not_stall_the_cycle(bench):
    more, edges = (
        "- {type: approval, name: ok}",
        "- {source: states, target: ok}\n      - {source: ok, target: out}",
    )
    await bench.open(flow("initialDelay: 1, maxAge: 5", more, edges))
    await feed(bench, 35)
    assert [result.status for result in bench.ended] == ["cancelled", "cancelled"]


async def test_old_missing_and_retained_readings_go_to_stale(bench):
    given = 'initialDelay: 1, keep: true, require: {"factory/+/t": 15}'
    await bench.open(flow(given, edges="- {source: states, port: stale, target: out}"))
    for topic, retain in [("factory/door", False), ("factory/a/t", True), ("factory/a/t", False)]:
        deliver(bench.engine, topic, 1, retain)
        await bench.wait(10)
    deliver(bench.engine, "factory/b/t", 1)
    await bench.wait(10)
    deliver(bench.engine, "factory/b/t", 1)
    await bench.wait(10)
    stale = [each["payload"]["stale"] for each in bench.sent]
    assert stale == [["factory/+/t"], ["factory/a/t"], ["factory/a/t"]]
    assert bench.sent[1]["payload"]["ages"]["factory/a/t"] is None


async def test_a_reading_keeps_its_unknown_age_through_a_script(bench):
    await bench.open("""
    nodes:
      - {type: mqttIn, name: sensors, topic: "#"}
      - {type: function, name: f, code: "return [[{payload: msg.payload * 2}, {topic: 'no payload'}]]"}
      - {type: agentStates, name: states, initialDelay: 1}
    edges: [{source: sensors, target: f}, {source: f, target: states}]
    """)
    deliver(bench.engine, "t", 4, retain=True)
    await bench.wait(2)
    assert (bench.ended[-1].output["state"], bench.ended[-1].output["ages"]) == (
        {"default": 8},
        {"default": None},
    )


async def test_a_full_cache_drops_the_topics_that_are_longest_silent(bench, monkeypatch):
    monkeypatch.setattr(readings, "TOPICS", 3)
    await bench.open(flow("initialDelay: 1"))
    for topic in "abcade":
        deliver(bench.engine, f"factory/{topic}", 1)
    await bench.wait(2)
    assert list(states(bench)[0]) == ["factory/a", "factory/d", "factory/e"]


@pytest.mark.slow
async def test_readings_that_the_broker_kept_are_of_unknown_age(plant, project, mosquitto):
    seen = await mosquitto.client("seen")
    await plant(flow("initialDelay: 3"))
    await project.close()
    await mosquitto.publish("factory/dead", 1)
    await plant()
    await mosquitto.publish("factory/live", 2)
    [snapshot] = await until(lambda: seen.values)
    assert snapshot["ages"]["factory/dead"] is None
    assert snapshot["ages"]["factory/live"] is not None


async def test_readings_that_a_flood_held_up_at_the_broker_are_of_unknown_age(
    plant, project, mosquitto, monkeypatch
):
    monkeypatch.setattr("headrace.integrations.mqtt.load.RUNS_AT_ONCE", 1)
    monkeypatch.setattr("headrace.integrations.mqtt.consumer.WAITING_MESSAGES", 15)
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}", version: 3.1.1}}}}')
    seen = await mosquitto.client("seen")
    more = "- {type: mqttIn, name: jobs, topic: jobs}\n      - {type: delay, name: work, duration: 0.1}"
    edges = "- {source: states, target: out}\n      - {source: jobs, target: work}"
    await plant(flow("initialDelay: 0", more, edges))
    for number in range(60):
        seen.send("jobs", number)
    seen.send("factory/t", 1)
    assert (await until(lambda: seen.values))[0]["ages"] == {"factory/t": None}


async def test_a_cache_that_keeps_changing_stays_small_on_disk_and_reads_back_the_same(bench, monkeypatch):
    monkeypatch.setattr(readings, "TOPICS", 20)
    await bench.open(flow("initialDelay: 100"))
    chance, latest = random.Random(1), {}
    for number in range(200):
        topic = f"factory/{chance.randrange(30)}"
        deliver(bench.engine, topic, number)
        latest.pop(topic, None)
        latest[topic] = number
        await bench.wait(0.25)
    await bench.open()
    assert len(bench.engine.state.scope("readings:main/states")) < 70
    await bench.wait(51)
    assert states(bench) == [dict(list(latest.items())[-20:])]
    assert not bench.engine.state.scope("readings:main/states")
