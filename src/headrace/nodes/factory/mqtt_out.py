import math
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.common.errors import HeadraceError
from headrace.common.messages import ToolSpec
from headrace.config.settings import Duration
from headrace.engine.core import Engine
from headrace.engine.effects import Effect
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import EffectSettings
from headrace.integrations.mqtt.address import check_broker
from headrace.integrations.mqtt.broker import broker
from headrace.integrations.mqtt.inputs import as_published
from headrace.integrations.mqtt.publishing import Outgoing, publish
from headrace.integrations.mqtt.topics import Filter, matches_any, overlap, valid_topic, without_placeholders
from headrace.llm.agent_loop import BoundTool
from headrace.llm.bound_tools import bind_node
from headrace.llm.signatures import arguments_of_node, tool_name
from headrace.nodes.factory.guard import entry_guards
from headrace.nodes.factory.guarding import wiring
from headrace.nodes.factory.guarding.middleware import AllowedValue, allowed_values, guards_of, middleware_of
from headrace.script.expressions import Expression
from headrace.script.scope import MISSING, Scope, child
from headrace.script.templates import Body, Text
from headrace.security.token_delivery import Delivery

EXPIRY = 30


class Topic(Text):
    """A topic template. An inserted value fills exactly one level, unless it is the whole topic."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        if not self.expressions:
            valid_topic(without_placeholders(self.source))

    def _compile_lone_expression(self, expression: Expression) -> Any:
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
    """Where to publish. If it is a template, `allow` is required."""
    payload: Body | None = None
    """Text and bytes go as they are, null as an empty message, and the rest as JSON. By default the input's
    `payload`, or a guard's value."""
    qos: int = Field(default=1, ge=0, le=2)
    retain: bool = False
    """Have the broker keep the message for later subscribers."""
    expiry: Annotated[Duration, Field(gt=0, lt=2**32)] | None = None
    """How long the message may wait, here or at the broker. The default is 30 s, but a retained message stays at
    the broker.
    """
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
    is_called_through_guard = True

    @property
    def forwards_input(self) -> bool:
        return self.settings.payload is None

    @property
    def has_computed_topic(self) -> bool:
        return bool(self.settings.topic.expressions)

    @property
    def broker_name(self) -> str:
        return self.settings.broker

    def check(self, check: Check) -> None:
        check_broker(check, self, self.settings.broker)
        if not self.has_computed_topic:
            check.attempt(self, "topic", lambda: self._allowed(self.settings.topic.source))
        elif not self.settings.allow:
            message = 'its topic is computed, so list those that it may use, as in allow: ["plant/+/set"].'
            self.error(message, "topic")

    def start(self, engine: Engine) -> None:
        broker(engine, self.settings.broker).open()

    def default_spec(self) -> ToolSpec:
        schema, settings = arguments_of_node(self), self.settings
        if self.forwards_input:
            schema["properties"]["payload"] = {"type": ["string", "number", "boolean", "object"]}
            schema["required"].append("payload")
        where = ", ".join(settings.allow) if self.has_computed_topic else settings.topic.source
        return ToolSpec(tool_name(self.name), settings.display_name or f"Publishes on {where}.", schema)

    def bind_tool(self, step: Step) -> BoundTool:
        """Bind this node as a tool. If it has a guard, the model's call enters through the guard."""
        own = bind_node(step, self)
        for guard in entry_guards(self):
            guarded = guard.bind_tool(step)
            return replace(guarded, spec=replace(own.spec, parameters=guarded.spec.parameters))
        return own

    async def run(self, step: Step) -> Any:
        settings, clock = self.settings, step.engine.clock
        passed = next(iter(allowed_values(step)), None)
        topic, payload = self._allowed(settings.topic.render(step)), self._payload(step, passed)
        expires = step.recall("expires", lambda: self._expiry(step, passed))
        output = {"topic": topic, "payload": payload, "qos": settings.qos, "retain": settings.retain}

        async def send(_: str) -> None:
            message = Outgoing(
                topic,
                as_published(Delivery(step.engine.secrets, f'the broker "{settings.broker}"').open(payload)),
                settings.qos,
                settings.retain,
                seconds_left=lambda: expires - clock.now(),
                expires_at_broker=settings.expiry is not None or not settings.retain,
            )
            await publish(broker(step.engine, settings.broker), message)

        await step.effect(
            "publish",
            Effect("publish", self.id, output, send, settings, destination=f"broker {settings.broker}"),
        )
        return output

    def _expiry(self, step: Step, passed: AllowedValue | None) -> float:
        """When the message expires. Time spent waiting at a guard directly before this node counts too."""
        is_next = passed and step.source_entry.node == passed.guard.id
        since: float = passed.note["arrived"] if passed and is_next else step.started
        return min(since + (self.settings.expiry or EXPIRY), step.origin.deadline or math.inf)

    def _allowed(self, topic: str) -> str:
        try:
            valid_topic(topic)
        except ValueError as error:
            raise HeadraceError("bad_topic", f"The topic is not valid: {error}.") from None
        if self.settings.allow and not matches_any(self.settings.allow, topic):
            allowed = ", ".join(self.settings.allow)
            raise HeadraceError("bad_topic", f'The topic "{topic:.200}" is not allowed, only {allowed}.')
        for filter, guard in self._guarded_elsewhere.items():
            if overlap(filter, topic):
                raise HeadraceError(
                    "bad_topic", f'A model may publish on "{topic:.200}" only through the guard {guard.id}.'
                )
        return topic

    @cached_property
    def _guarded_elsewhere(self) -> dict[str, AnyNode]:
        """The topic filters on which a model could use this node to bypass another node's guard."""
        own, middleware = guards_of(self), middleware_of(self)
        is_harmless = wiring.is_constant(self) or not wiring.model_before(self, [])
        if middleware is None or is_harmless or (own and not self.has_computed_topic):
            return {}
        return {
            filter: guards[0]
            for other, guards in middleware.guards.items()
            if isinstance(other, MqttOut) and other.settings.broker == self.settings.broker
            if not set(own) & set(guards) and not (own and other.has_computed_topic)
            for filter in (
                other.settings.allow if other.has_computed_topic else [other.settings.topic.source]
            )
        }

    def _payload(self, step: Step, passed: AllowedValue | None) -> Any:
        if self.settings.payload:
            return self.settings.payload.render(step)
        payload = child(step.lookup("input"), "payload") if isinstance(step.input, dict) else step.input
        if passed and "payload" not in (passed.note["path"] or ())[:1]:
            # The guard did not check the input's original payload, so the guard's value is sent instead.
            is_unchecked = payload is MISSING or payload == child(passed.output, "payload")
            payload = passed.output["value"] if is_unchecked else payload
        if payload is MISSING:
            raise HeadraceError("missing_value", 'The input has no "payload". Set this node\'s payload.')
        return payload
