"""Credentials, TLS, and old brokers."""

import asyncio
import subprocess

import mqtt5
import pytest

from headrace.integrations.mqtt.broker import broker
from tests.factory.conftest import broker_status, connected
from tests.ports import free_port
from tests.processes import until

FLOW = "nodes: [{type: mqttIn, name: in, topic: t}]"


async def outcome(project, settings):
    project.settings(f"brokers: {{default: {{{settings}}}}}")
    await project.open(FLOW)

    async def settled():
        status = await broker_status(project)
        return (status["connected"] or status["error"]) and status

    return await until(settled)


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_credentials_work_and_appear_nowhere(project, mosquitto, monkeypatch, caplog, version):
    passwords = mosquitto.folder / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "oven", "p@ss/wörd#1"], check=True)
    mosquitto.config = f"password_file {passwords}"
    await mosquitto.kill()
    await mosquitto.start()
    monkeypatch.setenv("PLANT", "p@ss/wörd#1")
    given = f'version: {version}, url: "{mosquitto.url}", username: oven, password: '
    assert (await outcome(project, given + '"${secret.PLANT}"'))["connected"]
    refused = await outcome(project, given + "not-the-password")
    assert refused["error"] == "It refused: not authorized."
    in_url = await outcome(project, f'url: "mqtt://oven:p%40ss%2Fw%C3%B6rd%231@127.0.0.1:{mosquitto.port}"')
    assert (in_url["connected"], in_url["url"]) == (True, mosquitto.url)
    assert "not-the-password" not in caplog.text + str(refused)


async def test_tls_checks_the_broker_and_proves_the_client(project, mosquitto):
    for name in ("broker", "client"):
        options = (
            "-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext subjectAltName=IP:127.0.0.1"
        )
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(
            f"openssl req {options} {files}".split(), cwd=project.root, check=True, capture_output=True
        )
    root = project.root
    mosquitto.config += f"\ncertfile {root}/broker.pem\nkeyfile {root}/broker.key"
    mosquitto.config += f"\ncafile {root}/client.pem\nrequire_certificate true"
    await mosquitto.kill()
    await mosquitto.start()
    url = f'url: "mqtts://127.0.0.1:{mosquitto.port}"'
    assert (await outcome(project, url + ", tls: {ca: broker.pem, cert: client.pem, key: client.key}"))[
        "connected"
    ]
    assert not (await outcome(project, url + ", tls: {ca: broker.pem}"))["connected"]
    assert "certificate verify failed" in (await outcome(project, url))["error"]
    assert "There is no file" in (await outcome(project, url + ", tls: {ca: nowhere.pem}"))["error"]


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b"", None])
async def test_a_broker_that_turns_version_5_down_is_asked_in_the_old_one(
    project, mosquitto, refusal, monkeypatch
):
    monkeypatch.setattr("headrace.integrations.mqtt.broker._ANSWER_SECONDS", 0.5)

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def only_the_old_version(reader, writer):
        hello = await reader.read(1000)
        if b"MQTT\x05" in hello:
            if refusal is None:
                await asyncio.sleep(0.55)
            writer.write(refusal or b"")
            writer.close()
            return
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", mosquitto.port)
        to_broker.write(hello)
        await asyncio.gather(pipe(reader, to_broker), pipe(from_broker, writer))

    async with await asyncio.start_server(only_the_old_version, "127.0.0.1", port := free_port()):
        assert (await outcome(project, f'url: "127.0.0.1:{port}"'))["version"] == "3.1.1"
        await connected(project)
        await project.close()
        await asyncio.sleep(0.1)


@pytest.mark.parametrize("url", ["http://host", "mqtt://", "mqtt://host:port", "mqtt://user:se/cret@host"])
def test_a_wrong_url_is_a_check_error_that_does_not_repeat_it(project, url):
    project.settings(f'brokers: {{default: {{url: "{url}"}}}}')
    project.flow(FLOW)
    assert project.problems() == [
        'flows/main.yaml:1: "in": broker "default": Its url must be mqtt://host:port or mqtts://host:port.'
    ]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_a_password_needs_no_username(project, mosquitto, version):
    assert (await outcome(project, f'url: "{mosquitto.url}", version: {version}, password: a-token'))[
        "connected"
    ]


@pytest.mark.slow
async def test_a_paused_connection_is_kept_alive(project, mosquitto):
    await outcome(project, f'url: "{mosquitto.url}", keepAlive: 2')
    connection = await broker(project.agent.engine, "default").connection()
    connection.pause(True)
    await asyncio.sleep(5.5)
    connection.pause(False)
    await connection.round_trip()
    assert "exceeded timeout" not in mosquitto.log.read_text()


async def test_a_subscription_at_a_lower_qos_is_reported(project, mosquitto):
    await mosquitto.restart_with("max_qos 0")
    status = await outcome(project, f'url: "{mosquitto.url}"')
    assert (status["connected"], status["error"]) == (True, 'It sends "t" at QoS 0 at most, and not at 1.')


async def test_what_a_broker_states_is_kept_to_and_a_full_quota_is_worth_another_try(project):
    """Mosquitto cannot be set to behave so."""
    heard = []

    def answer(packet):
        match packet:
            case mqtt5.ConnectPacket():
                return mqtt5.ConnAckPacket(wildcard_subscription_available=False).write()
            case mqtt5.PingReqPacket():
                return mqtt5.PingRespPacket().write()
            case mqtt5.PublishPacket():
                return mqtt5.PubRecPacket(
                    packet.packet_id, reason_code=mqtt5.PubRecReasonCode.QUOTA_EXCEEDED
                ).write()
        return b""

    async def strict(reader, writer):
        while head := await reader.read(2):
            heard.append(mqtt5.read(memoryview(head + await reader.readexactly(head[1])))[0])
            writer.write(answer(heard[-1]))
        writer.close()

    async with await asyncio.start_server(strict, "127.0.0.1", port := free_port()):
        project.settings(f'brokers: {{default: {{url: "127.0.0.1:{port}"}}}}')
        agent = await project.open("""
        nodes:
          - {type: mqttIn, name: in, topic: t/+}
          - {type: mqttOut, name: out, topic: o, qos: 2, retry: {attempts: 2, backoff: 0.01}}
        edges: [{source: in, target: out}]
        """)
        assert "wildcard subscriptions not supported" in (await broker_status(project))["error"]
        assert "quota exceeded" in (await agent.invoke("in", 1)).error["message"]
        await project.close()
        await until(lambda: type(heard[-1]) is mqtt5.DisconnectPacket)
    kinds = list(map(type, heard))
    assert (kinds.count(mqtt5.SubscribePacket), kinds.count(mqtt5.PublishPacket)) == (0, 2)
