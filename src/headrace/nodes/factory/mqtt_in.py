from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.engine.backend import Backend
from headrace.engine.core import Engine
from headrace.engine.run import Run
from headrace.engine.step import Step
from headrace.engine.trigger import Trigger, TriggerSettings
from headrace.flow.checks import Check
from headrace.integrations.mqtt.address import check_broker
from headrace.integrations.mqtt.broker import broker
from headrace.integrations.mqtt.inputs import SESSION, TOPIC, Datatype, Message, decode
from headrace.integrations.mqtt.readings import Readings
from headrace.integrations.mqtt.topics import Filter
from headrace.nodes.factory.agent_states import AgentStates


class InSettings(TriggerSettings):
    topic: Filter
    """A topic, or a filter in which `+` stands for one level and `#` for all that follow."""
    qos: int = Field(default=1, ge=0, le=2)
    """At 0, messages are lost while Headrace is offline. At 1 and 2 the broker keeps them."""
    datatype: Datatype = "auto"
    """With `auto`, a payload is JSON if it parses, else text if it is UTF-8, else bytes. `textOrBytes` never
    parses it. `utf8` is `text` that replaces bytes which are not UTF-8, where `text` fails."""
    broker: str = Field(default="default", json_schema_extra={"format": "broker"})
    """One of the `brokers` in headrace.yaml."""


class MqttIn(Trigger[InSettings]):
    """Starts a run for each message on a topic. A message that only feeds `agentStates` needs no run."""

    type_name = "mqttIn"
    output_fields = ("topic", "payload", "qos", "retain", "queued")
    is_unattended = True
    _caches: Sequence[Readings] = ()
    """The caches of the nodes that this one leads to. Empty unless all of those nodes have a cache."""

    @cached_property
    def subscription(self) -> tuple[str, int]:
        return self.settings.topic, self.settings.qos

    @property
    def broker_name(self) -> str:
        return self.settings.broker

    def check(self, check: Check) -> None:
        check_broker(check, self, self.settings.broker)

    def start(self, engine: Engine) -> None:
        targets = self.routes["main"].forward if "main" in self.routes else []
        caches = [node.cycle(engine).readings for node in targets if isinstance(node, AgentStates)]
        self._caches = caches if len(caches) == len(targets) else ()
        broker(engine, self.settings.broker).subscribe(self)

    async def warm_up(self, engine: Backend) -> None:
        if isinstance(engine, Engine):  # A cluster's client holds no subscriptions.
            await self.until_live(engine)

    async def until_live(self, engine: Engine) -> None:
        await broker(engine, self.settings.broker).until_subscribed()

    def stop(self, engine: Engine) -> None:
        broker(engine, self.settings.broker).unsubscribe(self)

    def take(self, topic: str, data: bytes, qos: int, retain: bool, at: float | None) -> Message | None:
        try:
            payload = decode(data, self.settings.datatype)
        except ValueError as error:
            payload, marks = data[:1024], {"fault": f"The payload on {topic} {error}."}
        else:
            if caches := self._caches:
                for cache in caches:
                    cache.put(topic, payload, at)
                return None
            marks = {}
        queued = {"queued": True} if at is None and not retain else {}
        return {"topic": topic, "payload": payload, "qos": qos, "retain": retain, **queued, **marks}

    def store(self) -> None:
        for cache in self._caches:
            cache.store_with_next_commit()

    def device_of(self, message: Message) -> str:
        session = self.session_id(message)
        return f"{TOPIC}{message['topic']}" if session is None else f"{SESSION}{session}"

    def customer_of(self, message: Message) -> str | None:
        return self.address(message).customer

    def admit(self, engine: Engine, message: Message, arrived: float | None = None) -> Run:
        return engine.start(self, message, due=arrived)

    def session_id(self, input: Any) -> str | None:
        """The session id, or None if the message names none.

        Such a message fails in a run of its own, which blocks no other.
        """
        try:
            return super().session_id(input)
        except HeadraceError:
            return None

    def verified_customer(self, input: Any) -> str | None:
        """The customer, or None if the message names none. Such a message also fails in a run of its own."""
        try:
            return super().verified_customer(input)
        except HeadraceError:
            return None

    def sender(self, input: Any) -> str:
        return str(input["topic"])

    def as_input(self, body: Any) -> Any:
        given = body if isinstance(body, dict) and "payload" in body else {"payload": body}
        return {"topic": self.settings.topic, "qos": self.settings.qos, "retain": False} | given

    def run(self, step: Step) -> Any:
        if not step.source and "fault" in step.input:
            raise HeadraceError("bad_payload", step.input["fault"])
        if not step.source and not step.origin.verified_customer:
            super().verified_customer(step.input)
        if not step.source and not step.origin.has_named_session:
            super().session_id(step.input)
        return super().run(step)
