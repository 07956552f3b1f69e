from tests.channels.relay import relay  # noqa: F401
