"""Notices what a tool sends beyond the process, whichever library it uses."""

import re
import socket
import ssl
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any

_HTTP_ACTION = re.compile(rb"(POST|PUT|PATCH|DELETE) (/|https?:)")
_HARMLESS = re.compile(rb"(GET|HEAD|OPTIONS|CONNECT) |[\x14-\x17]\x03|\0?$")
"""Matches a read-only request, a TLS record (already seen unencrypted), and an event loop's wake-up."""
_OTHER_WAYS_OUT = frozenset({"socket.sendto", "subprocess.Popen", "os.system"})
_traffic: ContextVar["Traffic | None"] = ContextVar("traffic", default=None)


class Traffic:
    """What the code inside its `with` block has sent."""

    _http_actions = 0
    _has_sent_more = False

    def __enter__(self) -> "Traffic":
        _install_hooks()
        self._token = _traffic.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _traffic.reset(self._token)

    @property
    def actions(self) -> int:
        """How many requests may have changed something. All that is not HTTP counts as one."""
        return self._http_actions or int(self._has_sent_more)

    def note(self, start: bytes) -> None:
        if _HTTP_ACTION.match(start):
            self._http_actions += 1
        elif not _HARMLESS.match(start):
            self._has_sent_more = True


@cache
def _install_hooks() -> None:
    """Wrap the socket methods, because Python has no audit event for a write to a connection that is open."""
    for name in ("send", "sendall", "sendmsg"):
        if hasattr(socket.socket, name):  # Windows has no sendmsg.
            _watch(socket.socket, name)
    _watch(ssl.SSLSocket, "send")
    _watch(ssl.SSLObject, "write")
    _follow_into_pools()

    def on_audit_event(event: str, _: object) -> None:
        if event in _OTHER_WAYS_OUT and (traffic := _traffic.get()):
            traffic.note(event.encode())

    sys.addaudithook(on_audit_event)


def _follow_into_pools() -> None:
    """Pass the current `Traffic` to thread pools, as with `run_in_executor`, which do not copy the context."""
    original = ThreadPoolExecutor.submit

    def submit(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def watched() -> Any:
            token = _traffic.set(traffic)
            try:
                return function(*args, **kwargs)
            finally:
                _traffic.reset(token)

        traffic = _traffic.get()
        return original(pool, watched) if traffic else original(pool, function, *args, **kwargs)

    ThreadPoolExecutor.submit = submit  # type: ignore[assignment]


def _watch(connection_type: type, method: str) -> None:
    original = getattr(connection_type, method)

    def write(connection: Any, data: Any, *more: Any, **options: Any) -> Any:
        if traffic := _traffic.get():
            buffers = list(data) if method == "sendmsg" else [data]
            traffic.note(b"".join(bytes(memoryview(each)[:16]) for each in buffers[:1]))
            data = buffers if method == "sendmsg" else data
        return original(connection, data, *more, **options)

    setattr(connection_type, method, write)
