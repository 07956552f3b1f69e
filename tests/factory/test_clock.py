"""After one start with the clock 60 days ahead, everything that keeps time goes on normally."""

import pytest

from headrace.integrations.mqtt import deliver

AHEAD = 60 * 86400


def flow(node, port="main"):
    return f"""
    nodes:
      - {{type: mqttIn, name: in, topic: t}}
      - {{name: it, {node}}}
      - {{type: mqttOut, name: out, topic: out, payload: "{{{{input}}}}"}}
    edges: [{{source: in, target: it}}, {{source: it, target: out, port: {port}}}]
    """


async def send(bench, *payloads):
    for payload in payloads:
        deliver(bench.engine, "t", payload)
    await bench.wait(0)


async def start_ahead(bench, text):
    await bench.open(text)
    await bench.open(down_for=AHEAD)


async def set_right(bench):
    await bench.open(down_for=-AHEAD)
    bench.sent.clear()


def payloads(bench):
    return [each["payload"]["payload"] for each in bench.sent]


@pytest.mark.parametrize("rule", ["every: 1m", 'cronExpression: "* * * * *"'])
@pytest.mark.parametrize("work", [0, 30])
async def test_a_schedule(bench, rule, work):
    nodes = f"[{{type: scheduleTrigger, name: tick, {rule}}}, {{type: delay, name: work, duration: {work}}}]"
    await start_ahead(bench, f"nodes: {nodes}\nedges: [{{source: tick, target: work}}]")
    await set_right(bench)
    await bench.wait(215)
    assert len([each for each in bench.ended if each.output["timestamp"] < "2027-02"]) == 3 + bool(work)


@pytest.mark.parametrize(
    "settings", ["mode: drop", "mode: burst", "mode: queue", "key: topic", "mode: latest"]
)
async def test_a_rate_limit_passes_new_messages(bench, settings):
    await start_ahead(bench, flow(f"type: rateLimit, per: 10s, {settings}"))
    await send(bench, 1, 2, 3)
    await set_right(bench)
    await bench.wait(40)
    await send(bench, 4)
    await bench.wait(10)
    assert payloads(bench) == {"drop": [4], "burst": [4], "latest": [3, 4]}.get(settings[6:], [2, 3, 4])


@pytest.mark.parametrize(
    ("node", "port", "payload"),
    [("type: watchdog, after: 5m", "expired", 1), ("type: join, build: array, timeout: 5m", "main", [1])],
)
async def test_a_timeout_runs_from_the_correction(bench, node, port, payload):
    await start_ahead(bench, flow(node, port))
    await send(bench, 1)
    await set_right(bench)
    await bench.wait(299)
    assert not bench.sent
    await bench.wait(2)
    assert payloads(bench) == [payload]


@pytest.mark.parametrize("seconds_ahead", [1, 45])
async def test_agent_states_goes_on_and_trusts_no_reading_from_the_future(bench, seconds_ahead):
    await start_ahead(bench, flow("type: agentStates, keep: true"))
    await send(bench, 1)
    await bench.wait(seconds_ahead)
    await set_right(bench)
    await bench.wait(35)
    assert bench.sent[-1]["payload"]["ages"] == {"t": None}
    await send(bench, 2)
    await bench.wait(10)
    assert bench.sent[-1]["payload"]["state"] == {"t": 2}


async def test_a_clock_that_is_set_right_while_the_server_runs(bench):
    await start_ahead(bench, flow("type: agentStates, initialDelay: 0"))
    await send(bench, 1)
    await bench.wait(1)
    bench.clock._time -= AHEAD
    await send(bench, 2)
    await bench.wait(15)
    assert [each["payload"]["state"] for each in bench.sent] == [{"t": 1}, {"t": 2}]


async def test_a_delay_that_began_under_a_wrong_clock_starts_again(bench):
    flow = """
        nodes:
          - {type: trigger, name: go}
          - {type: delay, name: wait, duration: 5m}
          - {type: mqttOut, name: out, topic: t}
        edges: [{source: go, target: wait}, {source: wait, target: out}]
    """
    await bench.open(flow, down_for=60 * 86400)
    bench.engine.start(bench.engine.trigger("go"), 1)
    await bench.wait(0)
    await bench.open(down_for=-60 * 86400)
    await bench.wait(301)
    assert len(bench.sent) == 1
