"""Publishes a message once and before it expires.

Otherwise an error says that it was not, or may not have been, sent.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import mqtt5

from headrace.common.errors import HeadraceError
from headrace.integrations.mqtt.broker import Broker
from headrace.integrations.mqtt.connection import FIRST_ERROR_CODE, Connection, describe_code

_LEAST_WAIT = 1
"""The least time, in seconds, that a broker gets to acknowledge a message that was sent just before it expired."""
_LARGEST_PACKET = 2**28 - 1


@dataclass(frozen=True)
class Outgoing:
    topic: str
    data: bytes
    qos: int
    retain: bool
    seconds_left: Callable[[], float]
    expires_at_broker: bool


async def publish(broker: Broker, message: Outgoing) -> None:
    connection, window, packet_id = await _wait_until_ready(broker, message)
    is_uncertain = False
    try:
        packet = _packet(connection, message, packet_id)
        async with asyncio.timeout(max(message.seconds_left(), _LEAST_WAIT)):
            await _exchange(connection, packet)
    except (TimeoutError, ConnectionError):
        is_uncertain = True
        connection.abort("it did not confirm a message in time")
        text = f'Broker "{broker.name}" did not confirm the message on {message.topic}: {connection.loss}.'
        raise HeadraceError("unconfirmed", text, transient=True, cut_off=True) from None
    except asyncio.CancelledError:
        is_uncertain = True
        connection.abort("a publish was cancelled before it was confirmed")
        raise
    finally:
        window.release()
        if packet_id and not is_uncertain:
            broker.unreleased.forget(packet_id)
    broker.published += 1


async def _wait_until_ready(
    broker: Broker, message: Outgoing
) -> tuple[Connection, asyncio.Semaphore, int | None]:
    """Wait for a slot in the window and for a ping's response.

    A message written to a stalled broker may arrive much later.
    """
    try:
        async with asyncio.timeout(message.seconds_left()):
            while message.seconds_left() > 0:
                connection, window = await broker.connection(), broker.window
                await window.acquire()
                with suppress(ConnectionError), ExitStack() as undo:
                    undo.callback(window.release)
                    packet_id = None
                    if message.qos == 2:
                        packet_id = await broker.unreleased.reserve(connection, message.seconds_left())
                        undo.callback(broker.unreleased.forget, packet_id)
                    await connection.round_trip()
                    if not connection.loss and message.seconds_left() > 0:
                        undo.pop_all()
                        return connection, window, packet_id
    except TimeoutError:
        pass
    cause = f' Broker "{broker.name}" is not connected: {broker.error}' if broker.error else ""
    raise HeadraceError("expired", f"The message on {message.topic} expired, and was not sent.{cause}")


def _packet(connection: Connection, message: Outgoing, reserved_id: int | None) -> mqtt5.PublishPacket:
    """Build the packet, and check the broker's limits first.

    A broker disconnects on a message that exceeds them, which would leave the outcome of all other messages unknown.
    """
    connack = connection.connack
    if message.qos > connack.max_qos.value:
        raise _refused(message, f"it takes no QoS above {connack.max_qos.value}")
    if message.retain and not connack.retain_available:
        raise _refused(message, "it retains no messages")
    largest = connack.max_packet_size or _LARGEST_PACKET
    if len(message.data) + len(message.topic.encode()) + 16 > largest:
        raise _refused(message, f"it takes no more than {largest:,} bytes")
    return mqtt5.PublishPacket(
        message.topic,
        message.data,
        qos=mqtt5.QoS(message.qos),
        retain=message.retain,
        packet_id=connection.new_id() if message.qos == 1 else reserved_id,
        message_expiry_interval=max(math.ceil(message.seconds_left()), 1)
        if message.expires_at_broker
        else None,
    )


async def _exchange(connection: Connection, packet: mqtt5.PublishPacket) -> None:
    if packet.packet_id is None:
        connection.send([packet])
        return await connection.round_trip()
    code = (await connection.ask(packet.packet_id, packet)).reason_code
    if code.value >= FIRST_ERROR_CODE:
        raise _refused(packet, describe_code(code), transient=code.name == "QUOTA_EXCEEDED")
    if packet.qos.value == 2:
        await connection.ask(packet.packet_id, mqtt5.PubRelPacket(packet.packet_id))
    return None


def _refused(message: Outgoing | mqtt5.PublishPacket, reason: str, transient: bool = False) -> HeadraceError:
    text = f"The broker refuses the message on {message.topic}: {reason}."
    return HeadraceError("refused", text, transient=transient)
