"""Tracks outgoing QoS 2 messages that a broker may still hold, because the connection was lost before PUBREL."""

import mqtt5

from headrace.engine.core import Engine
from headrace.integrations.mqtt.connection import Connection


class UnreleasedMessages:
    """The packet ids are stored on disk, because each takes a slot in the broker's window until the session ends."""

    def __init__(self, engine: Engine, broker: str) -> None:
        self._engine = engine
        self._scope = f"mqtt-sent:{broker}"

    async def reserve(self, connection: Connection, seconds_left: float) -> int:
        """Store a new packet id on disk, and return it."""
        engine, packet_id = self._engine, connection.new_id()
        engine.state.set(self._scope, str(packet_id), engine.clock.now() + seconds_left)
        try:
            await engine.journal.commit()
        except BaseException:
            self.forget(packet_id)
            raise
        return packet_id

    def forget(self, packet_id: int | str) -> None:
        self._engine.state.delete(self._scope, str(packet_id))

    async def resume(self, connection: Connection) -> int:
        """Send PUBREL for the messages that have not expired, and return the number of the rest.

        A PUBREL may be what makes the broker deliver a message.
        """
        held, now = self._engine.state.scope(self._scope), self._engine.clock.now()
        if not connection.connack.session_present:
            over = list(held)
        elif over := [packet_id for packet_id, expires in held.items() if now < expires]:
            connection.send(mqtt5.PubRelPacket(int(packet_id)) for packet_id in over)
            await connection.round_trip()
        for packet_id in over:
            self.forget(packet_id)
        connection.taken_ids = set(map(int, held))
        return len(held)
