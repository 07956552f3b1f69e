"""Reads the requests of one connection, each with its whole body. llhttp does the parsing."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from urllib.parse import unquote

import httptools

from headrace import limits
from headrace.errors import HeadraceError
from headrace.server.request import Headers, Request, Responder, add_header, header_lines, too_large

_HEAD_BYTES = 64 * 1024
_READ_BYTES = 2 * limits.BODY_BYTES
"""A body that is too large is read up to here, so that its sender gets to hear the refusal."""


class Reader:
    def __init__(self, responder: Responder, listening_on: str, ask_for_body: Callable[[], None]) -> None:
        self._responder, self._listening_on, self._ask_for_body = responder, listening_on, ask_for_body
        self.requests: deque[tuple[Request, bool]] = deque()
        """Those that are whole, and whether more may follow each."""
        self._size = 0
        """Of the head or the body that is arriving."""
        self._fields: Headers = {}
        self._headers: Headers | None = None
        """A copy of the fields once the head has ended, which keeps trailers out."""
        self._target: list[bytes] = []
        self._body: list[bytes] = []
        self.on_url, self.on_body = self._target.append, self._body.append
        self.on_header = partial(add_header, self._fields)
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> bool:
        """Returns whether a body is still arriving. After an error, nothing more can be read."""
        self._size += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self.feed(self._decline_upgrade() + data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, HeadraceError):
                raise error.__context__ from None
            raise HeadraceError("bad_request", "The request is not valid HTTP/1.1.") from None
        is_in_body = self._headers is not None
        if not (is_in_body or self._size):
            return False
        if (len(header_lines(self._fields)) if is_in_body else self._size) > _HEAD_BYTES:
            raise HeadraceError(
                "headers_too_large", f"The headers are larger than {_HEAD_BYTES // 1024} KiB."
            )
        if self._size > _READ_BYTES:
            raise too_large()
        return is_in_body

    def on_headers_complete(self) -> None:
        headers = self._headers = self._fields.copy()
        self._size = 0
        if "expect" in headers and headers["expect"].lower() == "100-continue":
            if int(headers.get("content-length", 0)) > limits.BODY_BYTES:
                raise too_large()
            self._ask_for_body()

    def on_message_complete(self) -> None:
        parser, headers = self._parser, self._headers or {}
        if parser.should_upgrade():
            return
        target, _, query = b"".join(self._target).partition(b"?")
        path, raw_path = _path_of(target)
        method, body = parser.get_method().decode(), b"".join(self._body)
        request = Request(self._responder, method, path, raw_path, query, headers, body, self._listening_on)
        is_old = "connection" in headers and parser.get_http_version() != "1.1"
        self.requests.append((request, parser.should_keep_alive() and not is_old))
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._size, self._headers = 0, None
        self._target.clear()
        self._fields.clear()
        self._body.clear()

    def _decline_upgrade(self) -> bytes:
        """The parser stops before the body of such a request. This is its head without the offer, to read again."""
        method = self._parser.get_method()
        if method == b"CONNECT":
            raise HeadraceError("bad_request", "This server is not a proxy.")
        del self._fields["upgrade"]
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, b"".join(self._target), header_lines(self._fields))
        self._parser = httptools.HttpRequestParser(self)
        self._start_afresh()
        return head


@lru_cache(maxsize=256)
def _path_of(target: bytes) -> tuple[str, bytes]:
    """Decoded, and as it was sent. A proxy may send the whole URL."""
    raw = target if target.startswith(b"/") else httptools.parse_url(target).path or b"/"
    return "/" + unquote(raw).removeprefix("/"), raw
