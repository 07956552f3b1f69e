"""Reads the requests of one connection, one at a time. llhttp validates them, and decodes chunks.

The parser is never fed past the end of a head or a body. So a head's size is known exactly, and what a client
sends ahead stays as plain bytes until its turn comes.
"""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from urllib.parse import unquote

import httptools

from headrace.common.errors import HeadraceError
from headrace.web.addresses import is_straight_from_loopback
from headrace.web.request import SMALL_BYTES, Exchange, Request, join_repeated

HEAD_BYTES = 64 * 1024
"""The request line and the headers, with the blank line that ends them."""
MOST_HEADERS = 200
_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
_BLANK_LINE = b"\r\n\r\n"
"""It ends every head, and every chunked body."""


class Reader:
    def __init__(self, exchange: Exchange, listening_on: str, peer: str | None) -> None:
        self._exchange, self._listening_on, self._peer = exchange, listening_on, peer
        self.buffer = b""
        """What has arrived and has not been handed out. Append to it."""
        self.keeps_alive = True
        """Whether another request may follow the latest one."""
        self.is_complete = True
        """Whether the latest request has been read to its end."""
        self._request: Request | None = None
        """Its head has been parsed, and it waits for its small body."""
        self._head_size = self._length = self._framing_size = 0
        self._is_chunked = False
        self._parts: list[bytes] = []
        # The parser calls these.
        self.on_message_complete = partial(setattr, self, "is_complete", True)
        self.on_body = self._parts.append
        self._parser = httptools.HttpRequestParser(self)

    def next_request(self) -> Request | None:
        """None until enough has arrived. A small body comes with it, and any other from `body_parts`."""
        buffer, request, end = self.buffer, self._request, self._head_size
        try:
            if request is None:
                buffer = self.buffer = buffer.lstrip(b"\r\n")
                end = self._head_size = buffer.find(_BLANK_LINE) + 4
                if not 4 < end <= HEAD_BYTES:
                    _check_unfinished_head(buffer)
                    return None
                head, self.is_complete = buffer[:end], False
                self._parser.feed_data(head)
                request = self._request = self._read_head(head)
            if 0 < self._length <= SMALL_BYTES and "expect" not in request.headers:
                end += self._length
                if len(buffer) < end:
                    return None
                self._parser.feed_data(buffer[self._head_size : end])
                request.body = self._parts.pop()
        except httptools.HttpParserUpgrade:
            self._decline_upgrade()
            return self.next_request()
        except (httptools.HttpParserError, ValueError):
            raise _not_http() from None
        request.is_read = self.is_complete
        self.buffer, self._request = buffer[end:], None
        return request

    def body_parts(self) -> Iterator[bytes]:
        """As much of the body as has arrived."""
        buffer, start = self.buffer, 0
        while not self.is_complete and (end := self._end_of_piece(buffer, start)) > start:
            try:
                self._parser.feed_data(buffer[start:end])
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise _not_http() from None
            part = b"".join(self._parts)
            self._parts.clear()
            self._length -= len(part)
            self._framing_size = 0 if part else self._framing_size + end - start
            if self._framing_size > SMALL_BYTES:
                raise HeadraceError(
                    "headers_too_large", f"The trailers are larger than {SMALL_BYTES // 1024} KiB."
                )
            start = end
            yield part
        self.buffer = buffer[start:]

    def _end_of_piece(self, buffer: bytes, start: int) -> int:
        """How far the parser can be fed without reaching into the next request."""
        if not self._is_chunked:
            return min(len(buffer), start + self._length)
        stop = min(len(buffer), start + SMALL_BYTES)
        found = buffer.find(_BLANK_LINE, start, stop)
        # The last three bytes may be the start of the blank line, so they wait for what follows them.
        return found + 4 if found >= 0 else stop - 3

    def _decline_upgrade(self) -> None:
        """The parser stops before the body of such a request, so a new one reads the head without Upgrade."""
        if self._parser.get_method() == b"CONNECT":
            raise HeadraceError("bad_request", "This server is not a proxy.")
        head, rest = self.buffer[: self._head_size], self.buffer[self._head_size :]
        offerless = _UPGRADE_HEADER.sub(b"", head)
        if offerless == head:
            raise _not_http()
        self.buffer, self._request = offerless + rest, None
        self._parser = httptools.HttpRequestParser(self)

    def _read_head(self, head: bytes) -> Request:
        """The parser has found it valid. Splitting it here costs far less than a callback for each header."""
        lines = head[:-4].split(b"\r\n")
        method, target, version = lines.pop(0).split()
        is_old = version != b"HTTP/1.1"
        if is_old and version != b"HTTP/1.0":  # The parser also takes HTTP/0.9, whose lines end differently.
            raise _not_http()
        if len(lines) > MOST_HEADERS:
            raise HeadraceError("headers_too_large", f"There are more than {MOST_HEADERS} headers.")
        headers = dict(map(_decode_header, lines))
        if len(headers) < len(lines):
            headers = join_repeated(map(_decode_header, lines))
        target, _, query = target.partition(b"?")
        path, raw_path = _path_of(target)
        self.keeps_alive = not (
            is_old or ("connection" in headers and "close" in headers["connection"].lower())
        )
        self._is_chunked = "content-length" not in headers  # Or it has no body, and is complete already.
        self._length = 0 if self._is_chunked else int(headers["content-length"])
        is_local = is_straight_from_loopback(self._peer, headers, is_old)
        return Request(
            self._exchange,
            method.decode(),
            path,
            raw_path,
            query,
            headers,
            self._listening_on,
            self._peer,
            is_local,
        )


@lru_cache(maxsize=128)
def _decode_header(line: bytes) -> tuple[str, str]:
    """Most lines are the same from one request to the next."""
    if line.startswith(
        (b" ", b"\t")
    ):  # An obsolete way to continue a header, which servers read differently.
        raise _not_http()
    name, _, value = line.decode(errors="replace").partition(":")
    return name.lower(), value.strip(" \t")


def _check_unfinished_head(buffer: bytes) -> None:
    if len(buffer) >= HEAD_BYTES:
        raise HeadraceError("headers_too_large", f"The headers are larger than {HEAD_BYTES // 1024} KiB.")
    try:  # Another protocol, such as TLS, never sends a blank line. It is refused now, not at the deadline.
        httptools.HttpRequestParser(None).feed_data(buffer[:256])
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        raise _not_http() from None


def _not_http() -> HeadraceError:
    return HeadraceError("bad_request", "The request is not valid HTTP/1.1.")


@lru_cache(maxsize=128)
def _path_of(target: bytes) -> tuple[str, bytes]:
    """Decoded, and as it was sent. A proxy may send the whole URL."""
    raw = target if target.startswith(b"/") else httptools.parse_url(target).path or b"/"
    return "/" + unquote(raw).removeprefix("/"), raw
