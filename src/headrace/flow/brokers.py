"""The `brokers` section of headrace.yaml."""

from headrace.flow.settings import Settings


class BrokerSettings(Settings):
    url: str
