"""One connection to a broker, from CONNECT until it is lost. It never sends anything twice."""

import asyncio
import random
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import IntEnum
from itertools import chain
from typing import Any, Protocol, cast

import mqtt5

from headrace.mqtt import v311

_GATHER_SECONDS = 0.002
_FULL_READ = 64 * 1024
_OLD_REFUSAL = b"\x20\x02"
"""How a broker that knows only 3.1.1 begins its answer to version 5."""


class Receiver(Protocol):
    def begin(self, connection: "Connection", is_resumed: bool) -> None: ...
    def receive(self, packets: list[mqtt5.PublishPacket]) -> None: ...
    def release(self, packet_id: int) -> None: ...


class Connection(asyncio.Protocol):
    """Whatever waits on it raises ConnectionError once it is lost."""

    welcome: mqtt5.ConnAckPacket
    _transport: asyncio.Transport

    def __init__(self, version: str, receiver: Receiver) -> None:
        self.version = version
        self.loss: str | None = None
        self.bytes_heard = 0
        self.is_paused = False
        self._last_read = 0.0
        self._receiver = receiver
        self._read = mqtt5.read if version == "5" else v311.read
        self.encode: Callable[[mqtt5.Packet], bytes] = (
            (lambda packet: packet.write()) if version == "5" else v311.write
        )
        self._buffer = bytearray()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self.taken_ids: set[int] = set()
        """The broker holds earlier messages under these, and would take a new one for a copy."""
        self._last_id = random.randrange(65535)
        self._pinged: deque[list[asyncio.Future[None]]] = deque()
        """Who waits for each ping that has no answer yet."""
        self._to_ping: list[asyncio.Future[None]] = []
        self.on_loss: Callable[[], object] = lambda: None

    def send(self, packets: Iterable["mqtt5.Packet"]) -> None:
        if not self.loss:
            self._transport.write(b"".join(map(self.encode, packets)))

    def new_id(self) -> int:
        self._last_id = self._last_id % 65535 + 1
        is_taken = self._last_id in self._answers or self._last_id in self.taken_ids
        return self.new_id() if is_taken else self._last_id

    def ask(self, packet_id: int, packet: "mqtt5.Packet") -> asyncio.Future[Any]:
        """Send a packet, for the answer with its id. CONNECT counts as 0."""
        answer = self._answers[packet_id] = self._future()
        self.send([packet])
        return answer

    def round_trip(self) -> asyncio.Future[None]:
        """Done when the broker has read all that was sent so far. Callers share pings."""
        self._to_ping.append(answer := self._future())
        if not self._pinged:
            self.ping()
        return answer

    def ping(self) -> None:
        self._pinged.append(self._to_ping)
        self._to_ping = []
        self.send([mqtt5.PingReqPacket()])

    def pause(self, is_paused: bool) -> None:
        if is_paused != self.is_paused and not self.loss:
            self.is_paused = is_paused
            self._transport.pause_reading() if is_paused else self._transport.resume_reading()

    def _let_more_gather(self) -> None:
        """In a stream of readings, waking for each costs several times more than the reading does."""
        now = time.monotonic()
        if now - self._last_read < 2 * _GATHER_SECONDS and not self.is_paused and not self.loss:
            self._transport.pause_reading()
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._read_on)
        self._last_read = now

    def _read_on(self) -> None:
        if not self.is_paused and not self.loss:
            self._transport.resume_reading()

    def close(self) -> None:
        self.send([mqtt5.DisconnectPacket()])
        self._transport.close()
        self._lose("Headrace closed the connection")

    def abort(self, reason: str) -> None:
        """Also discards what the system has not sent yet, so that it cannot arrive late."""
        if not self.loss:
            with suppress(OSError):
                linger = struct.pack("ii", 1, 0)
                self._transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, linger
                )
            self._transport.abort()
            self._lose(reason)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._lose(getattr(error, "strerror", None) or "the broker closed the connection")

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self.bytes_heard += len(data)
        messages: list[mqtt5.PublishPacket] = []
        packets, fault = self._whole_packets()
        for packet in packets:
            if type(packet) is mqtt5.PublishPacket:
                messages.append(packet)
            else:
                self._handle(packet)
        if messages:
            self._receiver.receive(messages)
            # Above QoS 0 the broker waits for our answers, so a pause would only slow it.
            if len(data) < _FULL_READ and not messages[-1].packet_id:
                self._let_more_gather()
        if fault:
            self.abort(fault)

    def _whole_packets(self) -> tuple[list["mqtt5.Packet"], str | None]:
        packets, read, used, fault = [], self._read, 0, None
        if 0 in self._answers and self._buffer.startswith(_OLD_REFUSAL):
            read = v311.read
        with memoryview(self._buffer) as view:
            try:
                while used < len(view):
                    packet, size = read(view[used:])
                    packets.append(packet)
                    used += size
            except IndexError:
                pass
            except ValueError as error:
                fault = f"what it sent is not MQTT {self.version}: {error}"
        del self._buffer[:used]
        return packets, fault

    def _handle(self, packet: Any) -> None:
        match packet:
            case mqtt5.ConnAckPacket():
                self.welcome = packet
                if not packet.reason_code.value:
                    self._receiver.begin(self, packet.session_present)
                _settle(self._answers.pop(0, None), packet)
            case mqtt5.PingRespPacket():
                for answer in self._pinged.popleft() if self._pinged else ():
                    _settle(answer, None)
                if self._to_ping:
                    self.ping()
            case mqtt5.PubRelPacket():
                self._receiver.release(packet.packet_id)
            case mqtt5.DisconnectPacket():
                self.abort(f"the broker hung up: {in_words(packet.reason_code)}")
            case _:
                _settle(self._answers.pop(getattr(packet, "packet_id", -1), None), packet)

    def _future(self) -> asyncio.Future[Any]:
        if self.loss:
            raise ConnectionError(self.loss)
        return asyncio.get_running_loop().create_future()

    def _lose(self, reason: str) -> None:
        if self.loss:
            return
        self.loss = reason
        for answer in chain(self._answers.values(), *self._pinged, self._to_ping):
            if not answer.done():
                answer.set_exception(ConnectionError(reason))
                answer.exception()  # Its caller may have given up on an earlier one.
        self.on_loss()


def in_words(code: IntEnum) -> str:
    return code.name.lower().replace("_", " ")


def _settle(answer: asyncio.Future[Any] | None, value: Any) -> None:
    if answer and not answer.done():
        answer.set_result(value)
