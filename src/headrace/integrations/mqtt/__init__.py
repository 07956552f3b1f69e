"""MQTT: one connection for each broker, and the delivery of its messages to flows."""

from headrace.integrations.mqtt.inputs import deliver

__all__ = ["deliver"]
