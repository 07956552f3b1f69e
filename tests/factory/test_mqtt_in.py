import pytest

from headrace.common.errors import HeadraceError
from headrace.common.values import unpack
from headrace.integrations.mqtt import consumer, inbox, load
from headrace.integrations.mqtt.broker import broker
from tests.factory.conftest import broker_status, connected, watch
from tests.processes import until

both_versions = pytest.mark.parametrize("version", ["5", "3.1.1"])
HOLD = """
    import os

    @tool(idempotent=True)
    async def hold():
        while not os.environ.get("GO_ON"):
            await asyncio.sleep(0.01)
"""


def inputs(*settings):
    return "nodes:\n" + "".join(
        f"  - {{type: mqttIn, name: in{n}, {each}}}\n" for n, each in enumerate(settings)
    )


def use(project, mosquitto, version):
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}", version: {version}}}}}')


def payloads(ended):
    return [result.output["payload"] for result in ended]


@both_versions
async def test_overlapping_inputs_get_one_event_each_across_redeploys(plant, project, mosquitto, version):
    use(project, mosquitto, version)
    await mosquitto.publish("plant/oven/temp", "kept", retain=True)
    flow = inputs("topic: plant/#, qos: 0", "topic: plant/oven/temp, qos: 2", "topic: +/oven/+")
    ended = await plant(flow)
    for number in range(11):
        await mosquitto.publish("plant/oven/temp", number, qos=number % 3)
        project.flow(f"{flow}name: Version {number}")
        await project.agent.deploy()
    await mosquitto.publish("plant/last", "end")
    await until(lambda: "end" in payloads(ended) and len(ended) >= 34)
    for name in ("in0", "in1", "in2"):
        got = [
            each for each in payloads(r for r in ended if r.trigger == name) if each not in ("end", "kept")
        ]
        assert sorted(got) == list(range(11))
    status = await broker_status(project)
    assert (status["received"], status["version"]) == (13, version)


async def test_only_a_new_input_is_given_the_retained_message(plant, project, mosquitto):
    ended = await plant(inputs("topic: plant/#"))
    await mosquitto.publish("plant/t", 1, retain=True)
    await until(lambda: ended)
    project.flow(inputs("topic: plant/#", "topic: plant/t"))
    await project.agent.deploy()
    await until(lambda: len(ended) == 2)
    await project.agent.engine.quiet()
    assert [(r.trigger, r.output["retain"]) for r in ended] == [("in0", False), ("in1", True)]


@both_versions
async def test_a_subscription_that_was_removed_while_away_is_ended(plant, project, mosquitto, version):
    use(project, mosquitto, version)
    await plant(inputs("topic: old"))
    ended = await plant(inputs("topic: new"))
    await mosquitto.publish("old", 1)
    await mosquitto.publish("new", 2)
    assert payloads(await until(lambda: ended)) == [2]
    assert (await broker_status(project))["received"] == 1


async def test_payloads_and_a_bad_one(plant, mosquitto):
    ended = await plant(
        inputs(*(f"topic: t, datatype: {each}" for each in ("auto", "json", "text", "bytes")))
    )
    big = b'\xef\xbb\xbf{"id": 1234567890123456789012}'
    for payload in (b"\xff\x00", b"ON", b"", b"[" * 5000, big):
        await mosquitto.publish("t", payload)
    await until(lambda: len(ended) == 20)
    auto, json, text, raw = (
        [r.error["code"] if r.error else r.output["payload"] for r in ended[n::4]] for n in range(4)
    )
    assert auto == [b"\xff\x00", "ON", "", "[" * 5000, {"id": 1234567890123456789012}]
    assert json == ["bad_payload"] * 4 + auto[-1:]
    assert text[:3] == ["bad_payload", "ON", ""]
    assert (raw[0], raw[-1]) == (b"\xff\x00", big)


async def test_bytes_that_are_not_utf8_can_be_replaced_or_kept(plant, mosquitto):
    ended = await plant(inputs("topic: t, datatype: utf8", "topic: t, datatype: textOrBytes"))
    for payload in (b"21\xb0C", b"21"):
        await mosquitto.publish("t", payload)
    await until(lambda: len(ended) == 4)
    assert payloads(ended) == ["21\ufffdC", b"21\xb0C", "21", "21"]


async def test_a_message_without_its_session_id_fails_alone(plant, mosquitto):
    ended = await plant(inputs('topic: t, sessionId: "{{input.payload.id}}"'))
    await mosquitto.publish("t", {})
    await mosquitto.publish("t", {"id": "a"})
    await until(lambda: len(ended) == 2)
    assert [result.status for result in ended] == ["failed", "completed"]


async def test_a_broker_that_is_down_at_first_and_then_restarts(project, mosquitto):
    await mosquitto.kill()
    project.settings(mosquitto.settings)
    ended = watch(await project.open(inputs("topic: t") + "  - {type: trigger, name: other}"))

    async def error():
        return (await broker_status(project))["error"]

    assert await until(error) == "Nothing is listening at its address."
    assert (await project.agent.invoke("other", {"payload": "other"})).status == "completed"
    for number in (1, 2):
        await mosquitto.start()
        await connected(project)
        await (await mosquitto.client()).publish("t", number)
        await until(lambda: len(ended) > number)  # noqa: B023
        assert await error() is None
        await mosquitto.kill()
        await connected(project, False)
    assert payloads(ended) == ["other", 1, 2]


@both_versions
@pytest.mark.parametrize("qos", [1, 2])
async def test_nothing_is_acknowledged_that_is_not_stored(plant, project, mosquitto, version, qos):
    use(project, mosquitto, version)
    ended = await plant(inputs(f"topic: t, qos: {qos}"))
    store = project.agent.engine.store
    commit = store.commit

    async def fail_once(*_):
        store.commit = commit
        raise HeadraceError("unavailable", "The disk is full.")

    store.commit = fail_once
    for number in range(5):
        await mosquitto.publish("t", number, qos)
    await until(lambda: len(ended) >= 5)
    assert payloads(ended) == list(range(5))


@both_versions
async def test_qos_2_is_admitted_once_even_if_its_answer_is_lost(
    plant, project, mosquitto, version, monkeypatch
):
    use(project, mosquitto, version)
    ended = await plant(inputs("topic: t, qos: 2"))
    with monkeypatch.context() as patch:
        patch.setattr(inbox.AckQueue, "_send", lambda *_: None)
        await mosquitto.publish("t", 1, qos=2)
        await until(lambda: ended)
        await project.close()
    ended = await plant()
    await mosquitto.publish("t", 2, qos=2)
    assert payloads(await until(lambda: ended)) == [2]
    assert (await broker_status(project))["received"] == 2


async def test_a_cached_reading_is_on_disk_before_its_acknowledgement_leaves(
    plant, project, mosquitto, monkeypatch
):
    cache = "  - {type: agentStates, name: s}\nedges: [{source: in0, target: s}]"
    await plant(inputs("topic: t/#") + cache)
    reader, send, checks = project.agent.database._reader, inbox.AckQueue._send, []

    def check_and_send(answers, packets):
        pages = reader.execute("SELECT value FROM state WHERE scope = 'readings:main/s'")
        stored = {topic for (page,) in pages for topic in unpack(unpack(page))}
        checks.extend([len(stored)] * len(packets))
        send(answers, packets)

    monkeypatch.setattr(inbox.AckQueue, "_send", check_and_send)
    sender = await mosquitto.client()
    for number in range(1000):
        sender.send(f"t/{number}", number)
    await until(lambda: len(checks) == 1000)
    assert all(stored > number for number, stored in enumerate(checks))


@pytest.mark.slow
async def test_kill_in_a_flood_loses_nothing(project, mosquitto):
    project.settings(mosquitto.settings)
    project.flow(inputs("topic: t") + "  - {type: set, name: s}\nedges: [{source: in0, target: s}]")
    await connected(server := await project.serve())
    sender = await mosquitto.client()
    for number in range(1500):
        last = sender.send("t", number)
        if number == 700:
            await until(last.is_published)
            await server.kill()
    await until(last.is_published)
    agent = await project.open()
    await connected(project)
    await agent.engine.quiet()
    runs = await agent.database.fetch("SELECT id FROM runs")
    assert {(await agent.result(f"{id:016x}")).output["payload"] for (id,) in runs} == set(range(1500))


@both_versions
async def test_a_flood_waits_and_does_not_block_publishes(plant, project, mosquitto, version, monkeypatch):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 4)
    use(project, mosquitto, version)
    echoes = await mosquitto.client("echo")
    await plant(
        inputs("topic: t") + "  - {type: mqttOut, name: o, topic: echo}\nedges: [{source: in0, target: o}]"
    )
    most = []
    project.agent.engine.observers.append(lambda run, _: most.append(len(run.engine.dispatcher.live)))
    for number in range(100):
        echoes.send("t", number)
    await until(lambda: len(echoes.messages) == 100)
    assert echoes.values == list(range(100))
    assert max(most) == 4


async def test_a_flood_at_qos_0_drops_the_oldest_and_says_so(plant, project, mosquitto, monkeypatch, caplog):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 1)
    monkeypatch.setattr(consumer, "WAITING_AT_QOS_0", 2)
    delay = "  - {type: delay, name: d, duration: 0.15}\nedges: [{source: in0, target: d}]"
    ended = await plant(inputs("topic: t, qos: 0") + delay)
    sender = await mosquitto.client()
    for number in range(50):
        sender.send("t", number, qos=0)
    await until(lambda: 49 in payloads(ended))
    assert payloads(ended)[-2:] == [48, 49]
    assert (await broker_status(project))["dropped"] == 50 - len(ended)
    assert "cannot keep up" in caplog.text


async def test_large_waiting_payloads_pause_the_connection(plant, mosquitto, monkeypatch):
    monkeypatch.setattr(load, "RUNNING_BYTES", 300_000)
    monkeypatch.setattr(inbox, "UNSTORED_BYTES", 300_000)
    monkeypatch.setattr("headrace.integrations.mqtt.connection._READ_AHEAD_BYTES", 300_000)
    delay = "  - {type: delay, name: d, duration: 0.02}\nedges: [{source: in0, target: d}]"
    ended = await plant(inputs("topic: t, datatype: bytes") + delay)
    await mosquitto.publish("t", b"first")
    for _ in range(20):
        await mosquitto.publish("t", b"x" * 400_000)
    await until(lambda: len(ended) == 21)


@pytest.mark.parametrize(
    "topic",
    ["a/#/b", "a+", "a/b#", "", "a\\0b", "$share/group/a", "$queue/a", "${env.SITE}/t", "{{input.site}}/t"],
)
def test_an_invalid_filter_is_a_check_error(project, topic):
    project.settings("brokers: {default: {url: mqtt://unused.invalid}}")
    project.flow(inputs(f'topic: "{topic}"'))
    assert project.problems()[0].startswith('flows/main.yaml:2: "in0"')


async def test_a_deploy_returns_once_its_subscriptions_are_live(plant, project, mosquitto):
    await plant("nodes: [{type: trigger, name: other}, {type: mqttOut, name: out, topic: o}]")
    for topic in "abc":
        project.flow(inputs(f"topic: {topic}"))
        await project.agent.deploy()
        assert (await project.agent.brokers())[0]["subscriptions"] == [topic]


@both_versions
@pytest.mark.parametrize("loses_session", [False, True])
async def test_messages_that_wait_across_reconnections_start_one_run_for_each_input(
    plant, project, mosquitto, monkeypatch, version, loses_session
):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 1)
    use(project, mosquitto, version)
    project.tools(HOLD)
    slow = "  - {type: tool, name: slow, toolName: hold}\nedges: [{source: in0, target: slow}]"
    monkeypatch.setattr(consumer, "WAITING_MESSAGES", 2)
    ended = await plant(inputs("topic: t, qos: 2", "topic: t, qos: 2") + slow)
    for number in range(5):
        await mosquitto.publish("t", number, qos=2)
    await until(lambda: len(ended) == 5)
    if loses_session:
        await mosquitto.kill()
        await connected(project, False)
        await mosquitto.start()
    (await broker(project.agent.engine, "default").connection()).abort("the cable was pulled")
    await connected(project, False)
    await connected(project)
    monkeypatch.setenv("GO_ON", "yes")
    await (await mosquitto.client()).publish("t", 5, qos=2)
    await until(lambda: len(ended) >= 12)
    await project.agent.engine.quiet()
    assert payloads(each for each in ended if each.trigger == "in1") == list(range(6))
    assert len(ended) == 12


async def test_qos_2_reaches_each_input_once_if_a_stop_comes_between_them(
    plant, project, mosquitto, monkeypatch
):
    monkeypatch.setattr(load, "RUNS_AT_ONCE", 1)
    project.tools(HOLD)
    slow = "  - {type: tool, name: slow, toolName: hold}\nedges: [{source: in1, target: slow}]"
    before = await plant(inputs("topic: t, qos: 2", "topic: t, qos: 2") + slow)
    for number in range(3):
        await mosquitto.publish("t", number, qos=2)
    await until(lambda: len(before) == 3)
    project.agent.drain_seconds = 0
    await project.close()
    monkeypatch.setenv("GO_ON", "yes")
    after = await plant()
    await until(lambda: len(after) >= 3)
    await project.agent.engine.quiet()
    assert [result.trigger for result in after] == ["in1"] * 3


async def test_a_broker_sends_more_than_its_usual_twenty_unconfirmed(plant, project, mosquitto, monkeypatch):
    monkeypatch.setattr(inbox.AckQueue, "_send", lambda *_: None)
    ended = await plant(inputs("topic: t"))
    sender = await mosquitto.client()
    for number in range(100):
        sender.send("t", number)
    await until(lambda: len(ended) == 100)


async def test_many_subscriptions_are_ended_within_the_brokers_packet_size(plant, project, mosquitto):
    await mosquitto.restart_with("max_packet_size 100")
    await plant(inputs(*(f"topic: a/long/topic/{number}" for number in range(10))))
    project.flow(inputs("topic: new"))
    await project.agent.deploy()
    assert (await broker_status(project))["subscriptions"] == ["new"]
