"""The interface that the MQTT client needs from an `mqttIn` node, and the encoding and decoding of payloads."""

import math
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, to_json
from headrace.integrations.mqtt.topics import overlap
from headrace.script.javascript import number_as_text

if TYPE_CHECKING:
    from headrace.engine.core import Engine
    from headrace.engine.run import Run

Datatype = Literal["auto", "json", "text", "bytes", "utf8", "textOrBytes"]
Message = dict[str, Any]
SESSION, TOPIC = "session:", "topic:"
"""The prefixes of a device's name. A device is the sender of a message: a session, or else a topic."""


@runtime_checkable
class Input(Protocol):
    id: str

    @property
    def subscription(self) -> tuple[str, int]:
        """The input's topic filter and QoS."""

    def take(self, topic: str, data: bytes, qos: int, retain: bool, at: float | None) -> Message | None:
        """Put a message in the caches that this input feeds, or return the message if it needs a run instead.

        `at` is the time of publication. It is None if the message was retained or had to wait.
        """

    def store(self) -> None:
        """Include the cached readings in the next commit."""

    def device_of(self, message: Message) -> str:
        """The name of the message's sender: its session, or else its topic."""

    def customer_of(self, message: Message) -> str | None:
        """The customer whose erasure deletes the message while it waits in the backlog."""

    def admit(self, engine: "Engine", message: Message, arrived: float | None = None) -> "Run": ...


def deliver(engine: "Engine", topic: str, payload: Any, retain: bool = False) -> int:
    """Hand a value, or raw bytes, to the matching `mqttIn` nodes as a broker would. Returns how many match."""
    inputs = [
        node
        for node in engine.graph.nodes.values()
        if isinstance(node, Input) and overlap(node.subscription[0], topic)
    ]
    at = None if retain else engine.clock.now()
    for node in inputs:
        if message := node.take(topic, encode(payload), node.subscription[1], retain, at):
            node.admit(engine, message)
    return len(inputs)


def encode(payload: Any) -> bytes:
    if isinstance(payload, bytes):
        return payload
    return payload.encode(errors="replace") if isinstance(payload, str) else to_json(payload)


def as_published(payload: Any) -> bytes:
    """Encode a payload.

    Null becomes the empty message, which clears a retained one. NaN becomes text, so that it does not.
    """
    if isinstance(payload, float) and not math.isfinite(payload):
        return number_as_text(payload).encode()
    return b"" if payload is None else encode(payload)


def decode(data: bytes, datatype: Datatype) -> Any:
    """Raises ValueError if the payload is not of that type."""
    if len(data) > limits.BODY_BYTES:
        raise ValueError(f"is larger than {limits.BODY_BYTES // limits.MIB} MiB")
    if datatype == "bytes":
        return data
    if datatype in ("auto", "json"):
        try:
            return from_json(data)
        except (ValueError, HeadraceError) as error:
            if datatype == "json":
                raise ValueError(f"is not JSON ({error})") from None
    try:
        return data.decode("utf-8-sig", "replace" if datatype == "utf8" else "strict")
    except UnicodeDecodeError:
        if datatype == "text":
            raise ValueError("is not UTF-8 text") from None
        return data
