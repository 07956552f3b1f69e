"""A broker that cannot be used shows in the status, the log, the metrics and the health check."""

import asyncio

import mqtt5
import pytest

from headrace.integrations.mqtt.status import broker_faults
from tests.ports import free_port
from tests.processes import until

FLOW = "nodes: [{type: mqttIn, name: in, topic: t}]"


async def faults_are(project, wanted):
    async def is_so():
        return await broker_faults(project.agent.engine) == wanted

    await until(is_so)
    metrics = (await project.http.get("/metrics")).text
    assert f'headrace_mqtt_healthy{{broker="default"}} {float(not wanted)}' in metrics


async def test_a_broker_that_goes_away_is_a_fault_until_it_is_back(project, mosquitto, caplog):
    unused = f"mqtt://127.0.0.1:{free_port()}"
    project.settings(f'brokers: {{default: {{url: "{mosquitto.url}"}}, unused: {{url: "{unused}"}}}}')
    await project.open(FLOW)
    await faults_are(project, [])
    await mosquitto.kill()
    await faults_are(project, ['Broker "default": Nothing is listening at its address.'])
    assert "is not connected" in caplog.text
    await mosquitto.start()
    await faults_are(project, [])


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        (None, 'It did not answer the subscription to "t" within 0.5 s.'),
        (mqtt5.SubAckReasonCode.NOT_AUTHORIZED, 'It refused the subscription to "t": not authorized.'),
    ],
)
async def test_a_subscription_that_fails_is_a_fault_and_is_asked_for_again(
    project, monkeypatch, caplog, code, fault
):
    """Mosquitto grants every subscription, so this broker is a mock."""
    monkeypatch.setattr("headrace.integrations.mqtt.subscriptions.ANSWER_SECONDS", 0.5)
    monkeypatch.setattr("headrace.integrations.mqtt.broker._RESUBSCRIBE_SECONDS", 0.05)
    left = asyncio.Event()

    async def serve(reader, writer):
        while head := await reader.read(2):
            match mqtt5.read(memoryview(head + await reader.readexactly(head[1])))[0]:
                case mqtt5.ConnectPacket():
                    writer.write(mqtt5.ConnAckPacket().write())
                case mqtt5.PingReqPacket():
                    writer.write(mqtt5.PingRespPacket().write())
                case mqtt5.SubscribePacket(packet_id=id) if code is not None:
                    writer.write(mqtt5.SubAckPacket(id, [code]).write())
        writer.close()
        left.set()

    async with await asyncio.start_server(serve, "127.0.0.1", port := free_port()):
        project.settings(f'brokers: {{default: {{url: "127.0.0.1:{port}"}}}}')
        agent = await project.open(FLOW)
        await faults_are(project, [f'Broker "default": {fault}'])
        assert (await agent.brokers())[0]["failedSubscriptions"] == ["t"]
        code = mqtt5.SubAckReasonCode.GRANTED_QOS_AT_LEAST_ONCE
        await faults_are(project, [])
        assert caplog.text.count(fault) == 1
        await project.close()
        await left.wait()
