"""The routes of channels that only send, at which a platform reports what became of a message."""

from collections.abc import Container, Iterator

from headrace.engine.backend import Backend
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.inbox import Inbox
from headrace.web.routes import Route


def report_routes(engine: Backend, served_paths: Container[str]) -> Iterator[Route]:
    for name in engine.settings.channels:
        channel = engine.service(Channels)[name]
        if channel.reports_by_http and channel.path not in served_paths:
            yield from channel.routes(Inbox(engine, name))
