"""Reads and writes MQTT 3.1.1 with the packet classes of version 5.

Most packets are the same on the wire, and the rest only lack properties.
"""

import mqtt5
from mqtt5 import ConnAckReasonCode as Refusal

_CONNECT, _CONNACK, _PUBLISH, _SUBSCRIBE, _SUBACK, _UNSUBSCRIBE, _UNSUBACK = 1, 2, 3, 8, 9, 10, 11
_QOS = tuple(map(mqtt5.QoS, range(3)))
_REFUSALS = {
    0: Refusal.SUCCESS,
    1: Refusal.UNSUPPORTED_PROTOCOL_VERSION,
    2: Refusal.CLIENT_ID_NOT_VALID,
    3: Refusal.SERVER_UNAVAILABLE,
    4: Refusal.BAD_USER_NAME_OR_PASSWORD,
    5: Refusal.NOT_AUTHORIZED,
}


def read(buffer: memoryview) -> tuple["mqtt5.Packet", int]:
    """Like `mqtt5.read`, it raises IndexError for half a packet and ValueError for a malformed one."""
    kind, start, size = buffer[0] >> 4, 2, buffer[1] & 127
    while buffer[start - 1] > 127:
        size, start = size | (buffer[start] & 127) << 7 * (start - 1), start + 1
        if start > 5:
            raise ValueError("Invalid packet length")
    end = start + size
    if end > len(buffer):
        raise IndexError
    try:
        return _packet(kind, buffer[0], bytes(buffer[start:end])) or mqtt5.read(buffer)[0], end
    except IndexError:
        raise ValueError("Packet too short") from None


def _packet(kind: int, flags: int, body: bytes) -> "mqtt5.Packet | None":
    if kind == _PUBLISH:
        qos, end = flags >> 1 & 3, 2 + (body[0] << 8 | body[1])
        return mqtt5.PublishPacket(
            body[2:end].decode(),
            body[end + 2 :] if qos else body[end:],
            qos=_QOS[qos],
            retain=flags & 1 == 1,
            duplicate=flags & 8 == 8,
            packet_id=body[end] << 8 | body[end + 1] if qos else None,
        )
    if kind == _CONNACK:
        reason = _REFUSALS.get(body[1], Refusal.UNSPECIFIED_ERROR)
        return mqtt5.ConnAckPacket(session_present=body[0] == 1, reason_code=reason)
    if kind == _SUBACK:
        return mqtt5.SubAckPacket(int.from_bytes(body[:2]), list(map(mqtt5.SubAckReasonCode, body[2:])))
    if kind == _UNSUBACK:
        return mqtt5.UnsubAckPacket(int.from_bytes(body[:2]), [mqtt5.UnsubAckReasonCode.SUCCESS])
    return None


def write(packet: "mqtt5.Packet") -> bytes:
    match packet:
        case mqtt5.PublishPacket():
            id = packet.packet_id.to_bytes(2) if packet.packet_id else b""
            return _frame(
                _PUBLISH, packet.qos.value << 1 | packet.retain, _field(packet.topic), id, packet.payload
            )
        case mqtt5.ConnectPacket():
            has_password = packet.password is not None
            # MQTT 3.1.1 allows no password without a user name.
            user = packet.username or ("" if has_password else None)
            flags = (user is not None) << 7 | has_password << 6 | (packet.session_expiry_interval == 0) << 1
            header = _field("MQTT") + bytes([4, flags]) + packet.keep_alive.to_bytes(2)
            given = (each for each in (packet.client_id, user, packet.password) if each is not None)
            return _frame(_CONNECT, 0, header, *map(_field, given))
        case mqtt5.SubscribePacket():
            filters = (_field(each.pattern) + bytes([each.max_qos.value]) for each in packet.topic_filters)
            return _frame(_SUBSCRIBE, 2, packet.packet_id.to_bytes(2), *filters)
        case mqtt5.UnsubscribePacket():
            return _frame(_UNSUBSCRIBE, 2, packet.packet_id.to_bytes(2), *map(_field, packet.patterns))
    return packet.write()


def _field(value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return len(data).to_bytes(2) + data


def _frame(kind: int, flags: int, *parts: bytes) -> bytes:
    header, size = [kind << 4 | flags], sum(map(len, parts))
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return b"".join((bytes([*header, size]), *parts))
