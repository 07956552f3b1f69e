from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.engine.core import Engine
from headrace.engine.effects import Effect
from headrace.engine.step import Step
from headrace.errors import HeadraceError
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import EffectSettings
from headrace.flow.settings import Duration
from headrace.mqtt.address import check_broker
from headrace.mqtt.broker import broker
from headrace.mqtt.inputs import encode
from headrace.mqtt.publishing import Outgoing, publish
from headrace.mqtt.topics import Filter, matches_any, valid_topic
from headrace.script.expressions import Expression
from headrace.script.scope import MISSING, Scope, child
from headrace.script.templates import Body, Text

EXPIRY = 30


class Topic(Text):
    """A value fills one level, unless it is the whole topic."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        if not self.expressions:
            valid_topic(self.source)

    def _alone(self, expression: Expression) -> Any:
        return lambda scope: Text._insert(self, expression, scope, "")

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        text = super()._insert(expression, scope, before)
        if "/" in text:
            raise HeadraceError(
                "bad_topic",
                f"{{{{{expression.source}}}}} is {text!r:.80}, which would add a level to the topic.",
            )
        return text


class OutSettings(EffectSettings):
    topic: Topic = Field(default="{{input.topic}}", validate_default=True)
    """Where to publish. If a template makes it, `allow` is required."""
    payload: Body | None = None
    """Text and bytes go as they are, and the rest as JSON. By default the input's `payload`, or a guard's value."""
    qos: int = Field(default=1, ge=0, le=2)
    retain: bool = False
    """Have the broker hand it to later subscribers too."""
    expiry: Annotated[Duration, Field(gt=0, lt=2**32)] | None = None
    """How long the message may wait, here or at the broker. The default is 30 s, and a retained one stays."""
    allow: Annotated[
        list[Filter], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = Field(default_factory=list)
    """Topic filters. A topic that matches none of them is refused."""
    broker: str = Field(default="default", json_schema_extra={"format": "broker"})
    """One of the `brokers` in headrace.yaml."""


class MqttOut(Node[OutSettings]):
    """Publishes a message, and succeeds once the broker has confirmed it."""

    type_name = "mqttOut"
    category = "Actions"
    attaches_as = "tool"
    output_fields = ("topic", "payload", "qos", "retain")

    def check(self, check: Check) -> None:
        settings = self.settings
        check_broker(check, self, settings.broker)
        if settings.topic.expressions and not settings.allow:
            self.error(
                'its topic is computed, so list the topics that it may use, as in allow: ["plant/+/set"].',
                "topic",
            )
        if not settings.topic.expressions:
            check.attempt(self, "topic", lambda: self._allowed(settings.topic.source))

    def start(self, engine: Engine) -> None:
        broker(engine, self.settings.broker).open()

    async def run(self, step: Step) -> Any:
        settings, clock = self.settings, step.engine.clock
        topic, payload = self._allowed(settings.topic.render(step)), self._payload(step)
        expires = step.recall("expires", lambda: clock.now() + (settings.expiry or EXPIRY))
        expires = min(expires, step.run.deadline or expires)
        output = {"topic": topic, "payload": payload, "qos": settings.qos, "retain": settings.retain}

        async def send(_: str) -> None:
            expires_at_broker = settings.expiry is not None or not settings.retain
            message = Outgoing(
                topic,
                encode(payload),
                settings.qos,
                settings.retain,
                lambda: expires - clock.now(),
                expires_at_broker,
            )
            await publish(broker(step.engine, settings.broker), message)

        await step.effect("publish", Effect("publish", self.id, output, send, settings))
        return output

    def _allowed(self, topic: str) -> str:
        try:
            valid_topic(topic)
        except ValueError as error:
            raise HeadraceError("bad_topic", f"The topic is not valid: {error}.") from None
        if self.settings.allow and not matches_any(self.settings.allow, topic):
            raise HeadraceError(
                "bad_topic",
                f'The topic "{topic:.200}" is not allowed, only {", ".join(self.settings.allow)}.',
            )
        return topic

    def _payload(self, step: Step) -> Any:
        if self.settings.payload:
            return self.settings.payload.render(step)
        payload = child(step.lookup("input"), "payload") if isinstance(step.input, dict) else step.input
        if payload is MISSING:
            raise HeadraceError("missing_value", 'The input has no "payload". Set this node\'s payload.')
        return payload
