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
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, cast

import mqtt5

from headrace.common import limits
from headrace.integrations.mqtt import v311

FIRST_ERROR_CODE = 128
"""Reason codes from here on are failures."""
_GATHER_SECONDS = 0.002
_FLOOD, _FLOOD_GATHER_SECONDS = 32, 0.006
"""After a read of at least this many messages, the next read is delayed for longer."""
_FULL_READ = 64 * 1024
_SLICE_BYTES = 256 * 1024
_READ_AHEAD_BYTES = 64 * limits.MIB
_OLD_REFUSAL = b"\x20\x02"
"""The first bytes of the CONNACK with which a broker that knows only 3.1.1 refuses version 5."""


class Receiver(Protocol):
    def begin(self, connection: "Connection", is_resumed: bool) -> None: ...
    def release(self, packet_id: int) -> None: ...
    def receive(self, packets: list[mqtt5.PublishPacket]) -> bool:
        """Handle messages, and return whether the broker sends more without waiting for an acknowledgement."""


class _TooLarge(NamedTuple):
    """The PUBACK or PUBREC that Mosquitto sends for a message over its `message_size_limit`.

    Its reason code is not valid in those packets, so the parser rejects it.
    """

    packet_id: int
    reason_code: IntEnum = mqtt5.DisconnectReasonCode.PACKET_TOO_LARGE


class Connection(asyncio.Protocol):
    """An MQTT connection. Once it is lost, every call that waits on it raises ConnectionError."""

    connack: mqtt5.ConnAckPacket
    _transport: asyncio.Transport

    def __init__(self, version: str, receiver: Receiver) -> None:
        self.version = version
        self.loss: str | None = None
        self.bytes_received = 0
        self.is_paused = False
        self._is_reading_held = False
        self._next_slice: asyncio.TimerHandle | None = None
        self._last_read = self._behind_since = 0.0
        self._receiver = receiver
        self._read = mqtt5.read if version == "5" else v311.read
        self._write = methodcaller("write") if version == "5" else v311.write
        self._buffer = bytearray()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self.taken_ids: set[int] = set()
        """Packet ids under which the broker holds earlier messages. It would treat a new message with one as a
        duplicate.
        """
        self._last_id = random.randrange(65535)
        self._pinged: deque[list[asyncio.Future[None]]] = deque()
        """For each unanswered ping, the futures that wait for it."""
        self._to_ping: list[asyncio.Future[None]] = []
        self.on_loss: Callable[[], object] = lambda: None

    def send(self, packets: Iterable["mqtt5.Packet"]) -> None:
        if not self.loss:
            self._transport.write(b"".join(map(self._write, packets)))

    def new_id(self) -> int:
        while True:
            self._last_id = self._last_id % 65535 + 1
            if self._last_id not in self._answers and self._last_id not in self.taken_ids:
                return self._last_id

    def ask(self, packet_id: int, packet: "mqtt5.Packet") -> asyncio.Future[Any]:
        """Send a packet, and return a future for the response with the same id. CONNECT has the id 0."""
        answer = self._answers[packet_id] = self._future()
        self.send([packet])
        return answer

    async def request(self, packet: mqtt5.SubscribePacket | mqtt5.UnsubscribePacket, seconds: float) -> Any:
        """Like `ask`, but with a timeout. On TimeoutError, the packet's id is freed."""
        try:
            async with asyncio.timeout(seconds):
                return await self.ask(packet.packet_id, packet)
        finally:
            self._answers.pop(packet.packet_id, None)

    def round_trip(self) -> asyncio.Future[None]:
        """Return a future that is done when the broker has read everything sent so far. Callers share pings."""
        self._to_ping.append(answer := self._future())
        if not self._pinged:
            self.ping()
        return answer

    def ping(self) -> None:
        self._pinged.append(self._to_ping)
        self._to_ping = []
        self.send([mqtt5.PingReqPacket()])

    @property
    def seconds_behind(self) -> float:
        """How long the messages that are being handled may have waited since they were read."""
        return time.monotonic() - self._behind_since

    def pause(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        self._update_reading()

    def _update_reading(self) -> None:
        is_far_ahead = self._next_slice is not None and len(self._buffer) > _READ_AHEAD_BYTES
        self._is_reading_held = self.is_paused or is_far_ahead
        if not self.loss:
            self._transport.pause_reading() if self._is_reading_held else self._transport.resume_reading()

    def _delay_next_read(self, count: int) -> None:
        """Pause reading briefly in a stream of messages, because waking for each costs several times more than
        handling it.
        """
        now, seconds = time.monotonic(), _FLOOD_GATHER_SECONDS if count >= _FLOOD else _GATHER_SECONDS
        if now - self._last_read < 2 * seconds and not self._next_slice and not self.loss:
            self._transport.pause_reading()
            asyncio.get_running_loop().call_later(seconds, self._update_reading)
        self._last_read = now

    def close(self) -> None:
        self.send([mqtt5.DisconnectPacket()])
        self._transport.close()
        self._lose("Headrace closed the connection")

    def abort(self, reason: str) -> None:
        """Close at once, and discard the data that the operating system has not sent yet, so that it cannot
        arrive late.
        """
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
        while self._next_slice:  # Handle the rest of the buffer, because QoS 0 messages are not sent again.
            self._next_slice.cancel()
            self._handle_slice()
        self._lose(getattr(error, "strerror", None) or "the broker closed the connection")

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self.bytes_received += len(data)
        if not self._next_slice:
            self._behind_since = time.monotonic()
        if self._next_slice or len(data) >= _FULL_READ:
            self._read_ahead()
        elif count := self._handle_slice():
            self._delay_next_read(count)

    def _read_ahead(self) -> None:
        """In a burst, read first and handle later, because a broker drops messages that the socket does not accept."""
        if not self._next_slice and not self.loss:
            self._next_slice = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._handle_slice)
        self._update_reading()

    def _handle_slice(self) -> int:
        """Handle one slice of the buffer.

        Returns the number of messages, or 0 if the broker waits for acknowledgements.
        """
        messages: list[mqtt5.PublishPacket] = []
        others: list[object] = []
        before, self._next_slice = len(self._buffer), None
        fault = None if self.loss else self._take_whole_packets(messages, others)
        for packet in others:
            self._handle(packet)
        is_streaming = bool(messages) and self._receiver.receive(messages)
        if fault:
            self.abort(fault)
        elif before - len(self._buffer) >= _SLICE_BYTES:
            self._read_ahead()
        elif self._is_reading_held:
            self._update_reading()
        return len(messages) if is_streaming else 0

    def _take_whole_packets(self, messages: list[mqtt5.PublishPacket], others: list[object]) -> str | None:
        """Move complete packets from the buffer to the lists. Returns an error text if the rest is malformed."""
        read, used, fault, message_type = self._read, 0, None, mqtt5.PublishPacket
        if 0 in self._answers and self._buffer.startswith(_OLD_REFUSAL):
            read = v311.read
        with memoryview(self._buffer) as view, suppress(IndexError):
            end = min(len(view), _SLICE_BYTES)
            while used < end:
                try:
                    packet, size = read(view[used:])
                except ValueError as error:
                    match list(view[used : used + 5]):
                        case [0x40 | 0x50, 3, high, low, 0x95]:
                            others.append(_TooLarge(high << 8 | low))
                            used += 5
                            continue
                    fault = f"what it sent is not MQTT {self.version}: {error}"
                    break
                if type(packet) is message_type:
                    messages.append(packet)
                else:
                    others.append(packet)
                used += size
        del self._buffer[:used]
        return fault

    def _handle(self, packet: Any) -> None:
        match packet:
            case mqtt5.ConnAckPacket():
                self.connack = packet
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
                self.abort(f"the broker disconnected: {describe_code(packet.reason_code)}")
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
                # Mark the exception as retrieved. The caller may have left after an earlier one.
                answer.exception()
        self.on_loss()


def describe_code(code: IntEnum) -> str:
    return code.name.lower().replace("_", " ")


def _settle(answer: asyncio.Future[Any] | None, value: Any) -> None:
    if answer and not answer.done():
        answer.set_result(value)
