"""Keeps what a session is subscribed to in step with what the inputs want."""

import asyncio
import logging

import mqtt5

from headrace.engine.core import Engine
from headrace.mqtt.connection import FIRST_REFUSAL, Connection, in_words
from headrace.mqtt.inbox import Inbox
from headrace.mqtt.topics import cover, has_wildcard, matches_any

log = logging.getLogger("headrace")
_SCOPE = "mqtt"


class Subscriptions:
    """Those of one connection."""

    def __init__(self, engine: Engine, broker: str, inbox: Inbox) -> None:
        self._engine = engine
        self._broker = broker
        self._inbox = inbox
        self.by_input: dict[str, tuple[str, int]] = {}
        self.faults: dict[str, str] = {}
        """By filter."""

    async def update(self, connection: Connection) -> None:
        engine, inbox, name = self._engine, self._inbox, f"filters:{self._broker}"
        if not engine.is_serving:
            return
        if inbox.has_missed:
            raise ConnectionError("reconnecting, for the messages that could not be stored")
        inbox.drain()
        wanted = {id: node.subscription for id, node in inbox.inputs.items()}
        filters = cover(dict(sorted(wanted.values())))
        before = cover(dict(sorted(self.by_input.values())))
        newcomers = {id: filter for id, (filter, _) in wanted.items() - self.by_input.items()}
        # The session outlives this process, so what it holds must be on disk before it is asked for.
        known = engine.state.get(_SCOPE, name, [])
        if filters.keys() - known:
            engine.state.set(_SCOPE, name, sorted({*known, *filters}))
            await engine.journal.commit()
        due = [
            filter
            for filter, qos in filters.items()
            if before.get(filter) != qos or matches_any(newcomers.values(), filter)
        ]
        if due:
            inbox.wants_retained = set(newcomers)
        self.faults = {each: self.faults[each] for each in self.faults.keys() & filters.keys() - due}
        obsolete = sorted(known - filters.keys())
        # A packet for each filter, because brokers limit its size and how many it may hold.
        await asyncio.gather(
            *(self._subscribe(connection, filter, filters[filter]) for filter in due),
            *(_unsubscribe(connection, filter) for filter in obsolete),
        )
        if obsolete:
            engine.state.set(_SCOPE, name, sorted(filters))
        self.by_input = wanted

    async def _subscribe(self, connection: Connection, filter: str, qos: int) -> None:
        """Without `retain_as_published`, the retain flag marks only what was stored before the subscription."""
        wish = mqtt5.TopicFilter(filter, max_qos=mqtt5.QoS(qos), retain_as_published=False)
        code = mqtt5.SubAckReasonCode.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED
        if connection.welcome.wildcard_subscription_available or not has_wildcard(filter):  # Or it hangs up.
            answer = await connection.ask(id := connection.new_id(), mqtt5.SubscribePacket(id, [wish]))
            code = answer.reason_codes[0]
        if code.value >= FIRST_REFUSAL:
            self._report(filter, f'It refused the subscription to "{filter}": {in_words(code)}.')
        elif code.value < qos:
            self._report(filter, f'It sends "{filter}" at QoS {code.value} at most, and not at {qos}.')

    def _report(self, filter: str, fault: str) -> None:
        self.faults[filter] = fault
        log.error('Broker "%s": %s', self._broker, fault)


async def _unsubscribe(connection: Connection, filter: str) -> None:
    await connection.ask(id := connection.new_id(), mqtt5.UnsubscribePacket(id, [filter]))
