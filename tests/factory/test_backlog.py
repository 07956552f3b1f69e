"""Bursts: what cannot run yet is stored, one device holds up no other, and every known loss is counted."""

import asyncio
import json

import mqtt5
import pytest

from headrace.engine.admission import overloaded
from headrace.integrations.mqtt import consumer, drop_detection, load
from headrace.integrations.mqtt.broker import broker
from tests.factory.conftest import broker_status, connected
from tests.factory.test_mqtt_in import both_versions, payloads, use
from tests.processes import until

HOLD = """
    import os

    @tool(idempotent=True)
    async def hold(topic: str):
        while topic == "t/slow" and not os.environ.get("GO_ON"):
            await asyncio.sleep(0.05)
"""
DEFAULT_QUEUE = "max_queued_messages 1000"


def held(settings="", name="in"):
    """Runs for the topic t/slow wait until GO_ON is set."""
    return f"""
    nodes:
      - {{type: mqttIn, name: {name}, topic: t/#, {settings}}}
      - {{type: tool, name: work, toolName: hold, parameters: {{topic: "{{{{input.topic}}}}"}}, into: held}}
    edges: [{{source: {name}, target: work}}]
    """


async def burst(mosquitto, topic, count):
    """In one write, which is far faster than a client library. Returns once the broker has confirmed all."""
    reader, writer = await asyncio.open_connection("127.0.0.1", mosquitto.port)
    writer.write(mqtt5.ConnectPacket("burst").write())
    await reader.readexactly((await reader.readexactly(2))[1])
    qos = mqtt5.QoS.AT_LEAST_ONCE
    packets = (
        mqtt5.PublishPacket(topic, json.dumps(n).encode(), qos=qos, packet_id=n + 1) for n in range(count)
    )
    writer.write(b"".join(packet.write() for packet in packets))
    for _ in range(count):
        await reader.readexactly((await reader.readexactly(2))[1])
    writer.close()
    await writer.wait_closed()


async def status_has(project, **wanted):
    async def is_so():
        return wanted.items() <= (await broker_status(project)).items()

    await until(is_so)


async def stored_messages(project):
    await project.agent.engine.quiet()
    return await project.agent.database.fetch("SELECT id FROM files")


@pytest.fixture
def one_at_a_time(project, monkeypatch):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 1)
    project.tools(HOLD)
    project.go_on = lambda: monkeypatch.setenv("GO_ON", "yes")


@pytest.mark.slow
async def test_a_burst_of_10000_behind_a_stalled_flow_is_stored_and_all_runs(
    plant, project, mosquitto, monkeypatch
):
    await mosquitto.restart_with(DEFAULT_QUEUE)
    project.tools(HOLD)
    ended = await plant(held())
    await burst(mosquitto, "t/slow", 10_000)
    await status_has(project, received=10_000, waiting=10_000 - load.RUNS_AT_ONCE, dropped=0)
    assert len(project.agent.engine.dispatcher.live) == load.RUNS_AT_ONCE
    monkeypatch.setenv("GO_ON", "yes")
    await until(lambda: len(ended) >= 10_000, 100)
    assert sorted(payloads(ended)) == list(range(10_000))
    assert await stored_messages(project) == []


@pytest.mark.parametrize("settings", ["", 'sessionId: "{{input.topic}}"'])
async def test_one_devices_backlog_holds_up_no_other(plant, project, mosquitto, settings):
    project.tools(HOLD)
    ended = await plant(held(settings))
    await burst(mosquitto, "t/slow", 900)
    for number in range(3):
        await mosquitto.publish("t/other", number)
    await until(lambda: len(ended) == 3)
    assert payloads(ended) == [0, 1, 2]


async def test_a_device_that_the_engine_refuses_holds_up_no_other(plant, project, mosquitto, monkeypatch):
    ended = await plant("nodes: [{type: mqttIn, name: in, topic: t/#}]")
    engine, start = project.agent.engine, project.agent.engine.start

    def refuse_one(trigger, message, **options):
        if message["topic"] == "t/slow":
            raise overloaded("")
        return start(trigger, message, **options)

    monkeypatch.setattr(engine, "start", refuse_one)
    await burst(mosquitto, "t/slow", 3)
    await mosquitto.publish("t/other", "other")
    await until(lambda: ended)
    monkeypatch.setattr(engine, "start", start)
    await until(lambda: len(ended) == 4)
    assert payloads(ended) == ["other", 0, 1, 2]


async def test_runs_that_wait_in_a_watchdog_do_not_shut_out_their_next_message(plant, mosquitto, monkeypatch):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 1)
    ended = await plant("""
    nodes: [{type: mqttIn, name: in, topic: t/#}, {type: watchdog, name: alive, key: topic, after: 59s}]
    edges: [{source: in, target: alive}]
    """)
    for number in (1, 2):
        for device in range(5):
            await mosquitto.publish(f"t/{device}", number)
    await until(lambda: len(ended) == 5, 20)
    assert payloads(ended) == [1] * 5


async def test_a_backlog_survives_a_crash_and_runs_without_its_broker(
    plant, project, mosquitto, one_at_a_time
):
    await plant(held('sessionId: "{{input.topic}}"'))
    await burst(mosquitto, "t/slow", 30)
    await status_has(project, waiting=29)
    await project.agent.engine.journal.commit()
    await mosquitto.kill()
    agent = await project.crash()
    project.go_on()
    await status_has(project, waiting=0)
    assert await stored_messages(project) == []
    runs = await agent.database.fetch("SELECT id FROM runs ORDER BY id")
    assert payloads([await agent.result(f"{id:016x}") for (id,) in runs]) == list(range(30))


async def test_a_backlog_follows_a_rename_and_outlasts_a_removal(
    plant, project, mosquitto, one_at_a_time, caplog
):
    ended = await plant(held())
    await burst(mosquitto, "t/slow", 5)
    await status_has(project, waiting=4)
    for flow in ("nodes: [{type: mqttIn, name: other, topic: other}]", held(name="renamed")):
        project.flow(flow)
        await project.agent.deploy()
    assert "main/in was removed while 4 messages waited" in caplog.text
    project.go_on()
    await until(lambda: len(ended) == 5)
    assert payloads(ended) == list(range(5))


async def test_the_backlog_of_an_input_that_stays_away_is_dropped(
    plant, project, mosquitto, one_at_a_time, monkeypatch
):
    monkeypatch.setattr("headrace.integrations.mqtt.consumers._ORPHAN_HOURS", 0)
    await plant(held())
    await burst(mosquitto, "t/slow", 5)
    await status_has(project, waiting=4)
    project.flow("nodes: [{type: trigger, name: other}]")
    await project.agent.deploy()
    await status_has(project, waiting=0, dropped=4)
    project.go_on()
    assert await stored_messages(project) == []


@both_versions
async def test_a_full_backlog_stops_confirming_and_loses_nothing(
    plant, project, mosquitto, one_at_a_time, monkeypatch, version
):
    monkeypatch.setattr(consumer, "WAITING_MESSAGES", 5)
    monkeypatch.setattr("headrace.integrations.mqtt.broker.WANTED_WINDOW", 20)
    use(project, mosquitto, version)
    ended = await plant(held())
    await burst(mosquitto, "t/slow", 40)
    await status_has(project, healthy=False)
    (await broker(project.agent.engine, "default").connection()).abort("the cable was pulled")
    await connected(project, False)
    await connected(project)
    status = await broker_status(project)
    assert broker(project.agent.engine, "default").inbox.acknowledged <= 5
    assert "The backlog of main/in is full" in status["error"]
    project.go_on()
    await until(lambda: 39 in payloads(ended))
    assert payloads(ended) == list(range(40))


@both_versions
async def test_what_the_broker_drops_is_counted(plant, project, mosquitto, version, caplog, monkeypatch):
    monkeypatch.setattr("headrace.integrations.mqtt.broker.WANTED_WINDOW", 20)
    await mosquitto.restart_with("max_queued_messages 200")
    use(project, mosquitto, version)
    await plant("nodes: [{type: mqttIn, name: in, topic: t}]")
    await project.close()
    await burst(mosquitto, "t", 500)
    ended = await plant()
    await until(lambda: "has dropped" in caplog.text)
    lost = 500 - len(ended)
    await status_has(project, received=len(ended), dropped=lost, droppedByBroker=lost)
    metrics = (await project.http.get("/metrics")).text
    assert f'headrace_mqtt_dropped_total{{broker="default"}} {lost}.0' in metrics


@pytest.mark.parametrize(
    ("ids", "missing"),
    [
        ([*range(1, 200), 250, 251, 300], 98),
        ([*range(65_400, 65_536), *range(1, 10)], 0),
        ([*range(65_300, 65_500), 10], 45),
        ([*range(1, 200), *range(1, 150), 180], 0),  # A broker that takes the lowest free id.
        ([7, 40_000, 123, 9000], 0),
    ],
)
def test_only_a_broker_that_counts_upwards_is_taken_to_have_dropped_what_it_skips(ids, missing):
    packets = [mqtt5.PublishPacket("t", b"", qos=mqtt5.QoS.AT_LEAST_ONCE, packet_id=id) for id in ids]
    assert drop_detection.DropDetector().count(packets) == missing


async def test_erasing_a_customer_takes_their_waiting_messages_too(plant, project, mosquitto, monkeypatch):
    def refuse(*_, **__):
        raise overloaded("No room.")

    await plant('nodes: [{type: mqttIn, name: in, topic: t/#, sessionId: "{{input.topic}}"}]')
    monkeypatch.setattr(project.agent.engine, "start", refuse)
    for name in ("ann", "bob"):
        await mosquitto.publish(f"t/{name}", f"words of {name}")
    await status_has(project, waiting=2)
    assert len(await stored_messages(project)) == 2
    (await project.api("DELETE", "/customers/t/ann")).raise_for_status()
    stored = b"".join(path.read_bytes() for path in project.root.glob(".headrace/*.db*"))
    assert (b"words of ann" in stored, b"words of bob" in stored) == (False, True)
    await status_has(project, waiting=1)


async def test_a_connection_that_drops_before_the_acknowledgement_repeats_no_run(
    plant, project, mosquitto, monkeypatch
):
    ended = await plant("nodes: [{type: mqttIn, name: in, topic: t/#}]")
    engine, start = project.agent.engine, project.agent.engine.start
    connection = await broker(engine, "default").connection()

    def start_and_lose_the_connection(*arguments, **options):
        connection.abort("the cable was pulled")
        return start(*arguments, **options)

    monkeypatch.setattr(engine, "start", start_and_lose_the_connection)
    await mosquitto.publish("t/a", "first")
    await status_has(project, received=2)
    await mosquitto.publish("t/a", "second")
    await until(lambda: "second" in payloads(ended))
    assert payloads(ended) == ["first", "second"]
