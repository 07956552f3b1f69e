"""MQTT: one connection for each broker, and the way from it to the flows."""

from headrace.integrations.mqtt.inputs import deliver

__all__ = ["deliver"]
