"""Keeps the subscriptions of an MQTT session equal to those that the inputs need."""

import asyncio
import logging

import mqtt5

from headrace.engine.core import Engine
from headrace.integrations.mqtt.connection import FIRST_ERROR_CODE, Connection, describe_code
from headrace.integrations.mqtt.inbox import Inbox
from headrace.integrations.mqtt.topics import cover, has_wildcard, matches_any

log = logging.getLogger("headrace")
ANSWER_SECONDS = 10
_SCOPE = "mqtt"


class Subscriptions:
    """The subscriptions of one connection."""

    def __init__(self, engine: Engine, broker: str, inbox: Inbox) -> None:
        self._engine = engine
        self._broker = broker
        self._inbox = inbox
        self.by_input: dict[str, tuple[str, int]] = {}
        """The subscriptions that the broker has granted, by input id."""
        self.faults: dict[str, str] = {}
        """The text of each subscription's problem, by filter."""
        self.failed: set[str] = set()
        """The filters that were refused or not answered. Each `update` asks for them again."""

    async def update(self, connection: Connection) -> None:
        engine, inbox, name = self._engine, self._inbox, f"filters:{self._broker}"
        if not engine.is_serving:
            return
        if inbox.has_missed:
            raise ConnectionError("reconnecting, for the messages that could not be stored")
        wanted = {id: node.subscription for id, node in inbox.inputs.items()}
        filters = cover(dict(sorted(wanted.values())))
        before = cover(dict(sorted(self.by_input.values())))
        newcomers = {id: filter for id, (filter, _) in wanted.items() - self.by_input.items()}
        # The session outlives this process, so a filter must be stored on disk before it is subscribed to.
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
        self.faults = {each: self.faults[each] for each in self.faults.keys() & filters.keys()}
        self.failed &= filters.keys()
        obsolete = sorted(known - filters.keys())
        # Send one packet for each filter, because brokers limit a packet's size and its number of filters.
        left = await asyncio.gather(
            *(self._subscribe(connection, filter, filters[filter]) for filter in due),
            *(_unsubscribe(connection, filter) for filter in obsolete),
        )
        if obsolete:
            engine.state.set(_SCOPE, name, sorted({*filters, *filter(None, left)}))
        self.by_input = {id: each for id, each in wanted.items() if not matches_any(self.failed, each[0])}

    async def _subscribe(self, connection: Connection, filter: str, qos: int) -> None:
        try:
            code = await self._ask(connection, filter, qos)
        except TimeoutError:
            fault = f'It did not answer the subscription to "{filter}" within {ANSWER_SECONDS} s.'
            self.failed.add(filter)
        else:
            if code.value >= FIRST_ERROR_CODE:
                fault = f'It refused the subscription to "{filter}": {describe_code(code)}.'
                self.failed.add(filter)
            else:
                fault = f'It sends "{filter}" at QoS {code.value} at most, and not at {qos}.' * (
                    code.value < qos
                )
                self.failed.discard(filter)
        if fault and fault != self.faults.get(filter):
            log.error('Broker "%s": %s', self._broker, fault)
        if fault:
            self.faults[filter] = fault
        elif self.faults.pop(filter, None):
            log.info('Broker "%s" has granted the subscription to "%s".', self._broker, filter)

    async def _ask(self, connection: Connection, filter: str, qos: int) -> mqtt5.SubAckReasonCode:
        if (
            has_wildcard(filter) and not connection.connack.wildcard_subscription_available
        ):  # The broker would disconnect on such a subscription.
            return mqtt5.SubAckReasonCode.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED
        handling = mqtt5.RetainHandling
        topic_filter = mqtt5.TopicFilter(
            filter,
            max_qos=mqtt5.QoS(qos),
            # The retain flag then marks only messages from before the subscription.
            retain_as_published=False,
            retain_handling=handling.SEND_IF_SUBSCRIPTION_NOT_EXISTS
            if filter in self.failed
            else handling.SEND_ALWAYS,
        )
        answer: mqtt5.SubAckPacket = await connection.request(
            mqtt5.SubscribePacket(connection.new_id(), [topic_filter]), ANSWER_SECONDS
        )
        return answer.reason_codes[0]


async def _unsubscribe(connection: Connection, filter: str) -> str | None:
    """Returns the filter if the session may still hold it."""
    try:
        await connection.request(mqtt5.UnsubscribePacket(connection.new_id(), [filter]), ANSWER_SECONDS)
    except TimeoutError:
        return filter
    return None
