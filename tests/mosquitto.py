"""A real Mosquitto on a free loopback port, and an independent client to talk to it."""

import asyncio
import json
import os
import shutil
import signal
from contextlib import suppress

import paho.mqtt.client as paho
import pytest

from tests.ports import free_port
from tests.processes import until

PROGRAM = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class Client:
    """Keeps what it receives, and subscribes again after a restart of the broker."""

    def __init__(self, port, filters, login=None):
        self.messages = []
        self.is_ready = False
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        self.paho.reconnect_delay_set(0.05, 0.05)
        self.paho.max_inflight_messages_set(0)
        self.paho.on_message = lambda _client, _data, message: self.messages.append(message)
        self.paho.on_connect = lambda *_: self.paho.subscribe(
            [(each, paho.SubscribeOptions(qos=2)) for each in filters or ["unused"]]
        )
        self.paho.on_subscribe = lambda *_: setattr(self, "is_ready", True)
        self.paho.on_disconnect = lambda *_: setattr(self, "is_ready", False)
        if login:
            self.paho.username_pw_set(*login)
        self.paho.connect("127.0.0.1", port)
        self.paho.loop_start()

    @property
    def values(self):
        return [json.loads(message.payload) for message in self.messages]

    def send(self, topic, payload, qos=1, retain=False):
        data = payload if isinstance(payload, bytes | str) else json.dumps(payload)
        return self.paho.publish(topic, data, qos, retain)

    async def publish(self, topic, payload, qos=1, retain=False):
        await until(lambda: self.is_ready)
        await until(self.send(topic, payload, qos, retain).is_published)

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()
        self.paho._reset_sockets()


class Mosquitto:
    """Set `config` to more lines of mosquitto.conf before `start`. Sessions survive `stop`, but not `kill`."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = "allow_anonymous true"
        self.log = folder / "mosquitto.log"
        self.process = None
        self._clients = []
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def settings(self):
        """The lines for headrace.yaml."""
        return f'brokers: {{default: {{url: "{self.url}"}}}}\n'

    async def start(self):
        lines = [
            "user root",  # Only root is affected: it would become a user who cannot read the folder.
            f"persistence true\npersistence_location {self.folder}/",
            "max_queued_messages 100000\nset_tcp_nodelay true",
            f"listener {self.port} 127.0.0.1",
            self.config,
        ]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        with self.log.open("w") as log:
            self.process = await asyncio.create_subprocess_exec(
                PROGRAM, "-c", self.folder / "mosquitto.conf", stdout=log, stderr=log
            )
        await until(self._is_running)
        return self

    async def stop(self, how=signal.SIGTERM):
        if self.process:
            with suppress(ProcessLookupError):
                self.process.send_signal(how)
            await self.process.wait()

    async def kill(self):
        await self.stop(signal.SIGKILL)

    async def restart_with(self, more_config):
        self.config += f"\n{more_config}"
        await self.kill()
        await self.start()

    async def client(self, *filters, login=None):
        self._clients.append(client := Client(self.port, filters, login))
        await until(lambda: client.is_ready)
        return client

    async def publish(self, topic, payload, qos=1, retain=False):
        await (self._clients[0] if self._clients else await self.client()).publish(
            topic, payload, qos, retain
        )

    async def dispose(self):
        await self.kill()
        await asyncio.gather(*(asyncio.to_thread(client.close) for client in self._clients))

    def _is_running(self):
        assert self.process.returncode is None, self.log.read_text()
        return " running" in self.log.read_text()


@pytest.fixture
async def mosquitto(tmp_path):
    """Import this into a conftest.py to use it."""
    if not PROGRAM:
        pytest.skip("Mosquitto is not installed.")
    broker = Mosquitto(tmp_path / "mosquitto")
    try:
        yield await broker.start()
    finally:
        await broker.dispose()
