"""Mosquitto, and a client that can publish faster than any contender receives."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import mqtt5

from benchmarks.harness.errors import expect
from benchmarks.harness.installs import program
from benchmarks.harness.processes import LOAD_CORE, Process


def packet(topic: str, payload: object, qos: int, number: int = 0) -> bytes:
    level = mqtt5.QoS.AT_LEAST_ONCE if qos else mqtt5.QoS.AT_MOST_ONCE
    id = number % 65535 + 1 if qos else None
    return mqtt5.PublishPacket(topic, json.dumps(payload).encode(), qos=level, packet_id=id).write()


class _Listener(asyncio.Protocol):
    def __init__(self) -> None:
        self.latest: dict[str, bytes] = {}
        self._unread = b""

    def data_received(self, data: bytes) -> None:
        unread = memoryview(self._unread + data)
        with suppress(IndexError):  # The rest of a packet is still to come.
            while unread:
                received, length = mqtt5.read(unread)
                unread = unread[length:]
                if isinstance(received, mqtt5.PublishPacket):
                    self.latest[received.topic] = received.payload
        self._unread = bytes(unread)


class Broker(Process):
    """Its client listens to `out/#`."""

    name = "Mosquitto"
    core = LOAD_CORE

    def command(self) -> Sequence[str | Path]:
        # By default it drops messages once a subscriber is 1,000 behind.
        lines = [f"listener {self.port} 127.0.0.1", "allow_anonymous true", "max_queued_messages 1000000"]
        (self.folder / "mosquitto.conf").write_text("\n".join([*lines, "set_tcp_nodelay true\n"]))
        return [program("mosquitto"), "-c", "mosquitto.conf"]

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        connecting = asyncio.get_running_loop().create_connection(_Listener, "127.0.0.1", self.port)
        self._connection, self._listener = await connecting
        self.send(mqtt5.ConnectPacket("benchmark").write())
        self.send(
            mqtt5.SubscribePacket(1, [mqtt5.TopicFilter("out/#", max_qos=mqtt5.QoS.AT_MOST_ONCE)]).write()
        )
        return self

    async def disconnect(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    def send(self, packets: bytes) -> None:
        self._connection.write(packets)

    def latest(self, topic: str) -> Any:
        return json.loads(self._listener.latest.get(topic, b"null"))

    def expect_none_dropped(self) -> None:
        expect("being dropped" in self.output(), False, "Whether Mosquitto dropped messages")
