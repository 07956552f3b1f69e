import asyncio
import signal

import mqtt5
import pytest

from headrace.integrations.mqtt import publishing
from headrace.integrations.mqtt.connection import Connection
from tests.factory.conftest import broker_status, connected
from tests.mock_models import Call
from tests.processes import until


def flow(settings):
    return f"""
    nodes:
      - {{type: trigger, name: go}}
      - {{type: mqttOut, name: out, {settings}}}
    edges: [{{source: go, target: out}}]
    """


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.parametrize("qos", [0, 1, 2])
async def test_values_arrive_as_text_json_or_bytes(plant, project, mosquitto, version, qos):
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}", version: {version}}}}}')
    seen = await mosquitto.client("#")
    await plant(flow(f"topic: öfen/1, qos: {qos}, retain: true"))
    for payload in ["ON", {"a": [1, None]}, 21.5, b"\xff\x00" * 100]:
        assert (await project.agent.invoke("go", {"payload": payload})).output["payload"] == payload
    await until(lambda: len(seen.messages) == 4)
    assert [each.payload for each in seen.messages] == [b"ON", b'{"a":[1,null]}', b"21.5", b"\xff\x00" * 100]
    assert {(each.topic, each.qos) for each in seen.messages} == {("öfen/1", qos)}
    late = await mosquitto.client("#")
    [kept] = await until(lambda: late.messages)
    assert kept.retain and not hasattr(kept.properties, "MessageExpiryInterval")


async def test_null_clears_a_retained_message_and_nan_does_not(plant, project, mosquitto):
    seen = await mosquitto.client("#")
    await plant(flow("topic: t, retain: true"))
    for payload in (float("nan"), None):
        await project.agent.invoke("go", {"payload": payload})
    await until(lambda: len(seen.messages) == 2)
    assert [each.payload for each in seen.messages] == [b"NaN", b""]


async def test_while_the_broker_is_down_a_message_is_sent_in_time_or_never(plant, project, mosquitto):
    await plant(flow("topic: set, expiry: 0.3"))
    await mosquitto.kill()
    failed = await project.agent.invoke("go", 1)
    assert failed.error["code"] == "expired"
    assert "Nothing is listening" in failed.error["message"]
    project.flow(flow("topic: set2, expiry: 20, retain: true"))
    await project.agent.deploy()
    waiting = asyncio.create_task(project.agent.invoke("go", 2))
    await asyncio.sleep(0.05)
    await mosquitto.start()
    assert (await waiting).status == "completed"
    seen = await mosquitto.client("#")
    [message] = await until(lambda: seen.messages)
    assert message.payload == b"2" and message.properties.MessageExpiryInterval <= 20
    assert (await broker_status(project))["published"] == 1


async def test_nothing_is_written_to_a_frozen_broker(plant, project, mosquitto):
    seen = await mosquitto.client("set")
    await plant(flow("topic: set, expiry: 0.3"))
    mosquitto.process.send_signal(signal.SIGSTOP)
    assert (await project.agent.invoke("go", 1)).error["code"] == "expired"
    mosquitto.process.send_signal(signal.SIGCONT)
    await project.agent.invoke("go", 2)
    assert await until(lambda: seen.values) == [2]


async def test_a_silent_broker_is_noticed(plant, project, mosquitto):
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}", keepAlive: 1}}}}')
    await plant(flow("topic: set"))
    mosquitto.process.send_signal(signal.SIGSTOP)
    await connected(project, False)
    mosquitto.process.send_signal(signal.SIGCONT)
    await connected(project)


async def test_a_message_that_is_not_confirmed_is_uncertain(plant, project, mosquitto, monkeypatch):
    exchange = publishing._exchange

    async def lose_the_broker_first(*arguments):
        mosquitto.process.kill()
        await exchange(*arguments)

    monkeypatch.setattr(publishing, "_exchange", lose_the_broker_first)
    await plant(flow("topic: set"))
    assert (await project.agent.invoke("go", 1)).status == "uncertain"


async def test_a_refusal_by_the_broker_is_a_failure(plant, project, mosquitto):
    (mosquitto.folder / "acl").write_text("topic readwrite open/#\n")
    await mosquitto.restart_with(f"acl_file {mosquitto.folder}/acl\nmax_packet_size 500")
    await plant(flow('allow: "#"'))
    for topic, payload, reason in [("shut/a", 1, "not authorized"), ("open/a", "x" * 600, "500 bytes")]:
        assert (
            reason
            in (await project.agent.invoke("go", {"topic": topic, "payload": payload})).error["message"]
        )
    assert (await project.agent.invoke("go", {"topic": "open/a", "payload": 1})).status == "completed"


@pytest.mark.parametrize(
    ("limit", "settings", "reason"),
    [
        ("message_size_limit 10", "qos: 1", "packet too large"),
        ("message_size_limit 10", "qos: 2", "packet too large"),
        ("max_qos 1", "qos: 2", "no QoS above 1"),
        ("retain_available false", "retain: true", "retains no messages"),
    ],
)
async def test_a_message_past_a_limit_fails_and_the_connection_stays(
    plant, project, mosquitto, limit, settings, reason
):
    await mosquitto.restart_with(limit)
    await plant(flow(f"topic: set, {settings}"))
    since = (await broker_status(project))["since"]
    error = (await project.agent.invoke("go", "x" * 20)).error
    assert error["code"] == "refused" and reason in error["message"]
    assert (await broker_status(project))["since"] == since


@pytest.mark.slow
async def test_a_command_publishes_without_a_server_and_takes_no_messages(plant, project, mosquitto):
    seen = await mosquitto.client("set")
    await plant(flow("topic: set").replace("nodes:", "nodes:\n      - {type: mqttIn, name: in, topic: t}"))
    await project.close()
    await mosquitto.publish("t", 1)
    assert (await project.command("run", "go", "--input", "5")).json["status"] == "completed"
    assert await until(lambda: seen.values) == [5]
    ended = await plant()
    assert (await until(lambda: ended))[0].output["payload"] == 1


@pytest.mark.slow
async def test_a_shadow_server_hears_the_same_and_sends_nothing(plant, project, mosquitto):
    seen = await mosquitto.client("set")
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}", clientId: fixed}}}}')
    await plant(flow("topic: set").replace("type: trigger", "type: mqttIn, topic: t"))
    await connected(shadow := await project.serve("--shadow"))
    await mosquitto.publish("t", 1)

    async def completed():
        return (await shadow.api("GET", "/runs", status="completed")).json()["items"]

    await until(completed)
    await mosquitto.publish("set", "0")
    await until(lambda: len(seen.values) >= 2)
    assert sorted(seen.values) == [0, 1]
    assert "already connected" not in mosquitto.log.read_text()


@pytest.mark.parametrize("zone", ["a/b", "+", "#", "a\0", "../x"])
async def test_a_value_fills_one_level_of_a_topic(bench, zone):
    await bench.open(flow('topic: "plant/{{input.zone}}/set", allow: [plant/#], payload: 1'))
    assert (await bench.agent.invoke("go", {"zone": zone})).error["code"] == "bad_topic"
    assert not bench.sent


async def test_a_model_publishes_only_where_it_is_allowed(bench, mock):
    await bench.open("""
    nodes:
      - {type: trigger, name: go}
      - {type: aiAgent, name: agent, prompt: Go.}
      - {type: mqttOut, name: out, allow: [lamps/+]}
    edges: [{source: go, target: agent}, {source: out, target: agent, type: tool}]
    """)
    mock.script([Call("out", {"topic": topic, "payload": "ON"}) for topic in ("press/1", "lamps/1")], "Done.")
    await bench.agent.invoke("go")
    assert [(each["topic"], each["payload"]) for each in bench.sent] == [("lamps/1", "ON")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('topic: "${env.SITE}/set"', "${env.SITE} is not filled in"),
        ("topic: a/+", "only a subscription may"),
        ('topic: "{{input.topic}}"', "its topic is computed"),
        ("topic: a, allow: [b]", "is not allowed"),
        ("topic: a, broker: defualt", 'Did you mean "default"'),
    ],
)
def test_check_errors(bench, project, settings, expected):
    project.flow(flow(settings))
    assert expected in project.problems()[0]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.parametrize(("count", "expiry"), [(20, 30), (20, 2), (15, 2)])
async def test_half_sent_messages_are_completed_in_time_or_never_and_block_no_others(
    plant, project, mosquitto, monkeypatch, version, count, expiry
):
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}", version: {version}}}}}')
    seen = await mosquitto.client("set")
    await plant(flow(f"topic: set, qos: 2, expiry: {expiry}"))
    send, unreleased = Connection.send, []

    def lose_releases(connection, packets):
        for packet in packets:
            unreleased.append(packet) if type(packet) is mqtt5.PubRelPacket else send(connection, [packet])
        if len(unreleased) == count and expiry == 30:
            connection.abort("the cable was pulled")

    async def statuses(numbers):
        return {run.status for run in await asyncio.gather(*(project.agent.invoke("go", n) for n in numbers))}

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "send", lose_releases)
        assert await statuses(range(count)) == {"uncertain"}
        await project.close()
    await asyncio.sleep(0.5)
    await plant(flow("topic: set, qos: 2"))
    assert await statuses(range(100, 120)) == {"completed"}
    expected = [*(range(count) if expiry == 30 else ()), *range(100, 120)]
    await until(lambda: len(seen.values) >= len(expected))
    assert sorted(seen.values) == expected
