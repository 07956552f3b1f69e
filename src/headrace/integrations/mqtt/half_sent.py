"""QoS 2 messages that a broker may hold, unreleased, because the connection was lost halfway."""

import mqtt5

from headrace.engine.core import Engine
from headrace.integrations.mqtt.connection import Connection


class HalfSent:
    """Each takes up a place in the broker's window for as long as the session lasts, so they are kept on disk."""

    def __init__(self, engine: Engine, broker: str) -> None:
        self._engine = engine
        self._scope = f"mqtt-sent:{broker}"

    async def reserve(self, connection: Connection, seconds_left: float) -> int:
        """The id for a new message, once it is on disk."""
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
        """Release those that are still in time, and count the rest. Releasing one may be what delivers it."""
        held, now = self._engine.state.scope(self._scope), self._engine.clock.now()
        if not connection.welcome.session_present:
            over = list(held)
        elif over := [packet_id for packet_id, expires in held.items() if now < expires]:
            connection.send(mqtt5.PubRelPacket(int(packet_id)) for packet_id in over)
            await connection.round_trip()
        for packet_id in over:
            self.forget(packet_id)
        connection.taken_ids = set(map(int, held))
        return len(held)
