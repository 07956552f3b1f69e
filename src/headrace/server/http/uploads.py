"""Reads request bodies within a size limit, a deadline, and a budget of memory that all requests share."""

import asyncio
import gzip
import io
import time
import zlib

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.values import parsed_size
from headrace.web.request import SMALL_BYTES, Request

BUDGET_BYTES = 256 * limits.MIB
"""For all bodies together, from their first byte until their runs are admitted."""
STALL_SECONDS = 30
SLOWEST_BYTES_PER_SECOND = 8 * 1024
_MOST_CODINGS = 2


class UploadBudget:
    def __init__(self) -> None:
        self.used = 0


class Upload:
    """One request's body, and its share of the budget."""

    def __init__(self, request: Request, budget: UploadBudget, limit: int, remedy: str = "") -> None:
        """`remedy` says how to raise the limit, if that can be done."""
        self._request, self._budget, self._limit, self._remedy = request, budget, limit, remedy
        self._head_size = len(request.raw_path) + len(request.query)
        self._head_size += sum(len(name) + len(value) for name, value in request.headers.items())
        self._received = io.BytesIO()
        self._deadline = time.monotonic() + STALL_SECONDS
        self._held = 0

    def start(self) -> asyncio.Future[None]:
        declared = self._request.headers.get("content-length", "")
        self._check_size(int(declared) if declared.isdecimal() else 0)
        self._hold(0)
        return self._request.exchange.receive_body(self._add)

    async def wait(self, arrival: asyncio.Future[None]) -> None:
        try:
            while not arrival.done():
                if (seconds := self._deadline - time.monotonic()) <= 0:
                    rate = SLOWEST_BYTES_PER_SECOND // 1024
                    message = f"The body stopped arriving, or came at less than {rate} KiB a second."
                    raise HeadraceError("request_timeout", message)
                await asyncio.wait([arrival], timeout=seconds)
        finally:
            arrival.cancel()

    def finish(self, arrival: asyncio.Future[None]) -> None:
        """Give the request its body, as it was before it was encoded for the transfer."""
        arrival.result()
        request = self._request
        request.body, request.is_read = self._received.getvalue(), True
        self._received.close()
        self._decode("transfer-encoding")

    def prepare_for_parsing(self) -> None:
        """Decompress the body, and reserve the memory that it will take once it is parsed."""
        self._decode("content-encoding")
        request = self._request
        self._hold(parsed_size(request.body))
        if self._held:
            request.release = self.release

    def release(self) -> None:
        self._budget.used -= self._held
        self._held = 0
        self._received.close()
        self._request.body, self._request.release = b"", None

    def _add(self, part: bytes) -> None:
        size = self._received.tell() + len(part)
        try:
            self._check_size(size)
            self._hold(size)
        except HeadraceError:
            self.release()  # At once, or every other upload would be refused in the same turn of the loop.
            raise
        self._received.write(part)
        # Each byte extends the deadline, to at most STALL_SECONDS from now, so a fast start allows no long stall.
        earned = self._deadline + len(part) / SLOWEST_BYTES_PER_SECOND
        self._deadline = min(earned, time.monotonic() + STALL_SECONDS)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            limit = self._limit
            shown = f"{limit // limits.MIB} MiB" if limit >= limits.MIB else f"{limit // 1024} KiB"
            raise HeadraceError("too_large", f"The body is larger than {shown}.{self._remedy}")

    def _hold(self, body_size: int) -> None:
        wanted = max(0, self._head_size + body_size - SMALL_BYTES)
        # Anonymous callers get half of the budget, so that they cannot starve authenticated ones.
        is_known = self._request.principal is not None or self._request.is_local
        ceiling = BUDGET_BYTES if is_known else BUDGET_BYTES // 2
        if wanted > self._held and self._budget.used + wanted - self._held > ceiling:
            raise HeadraceError(
                "overloaded", "The server is reading too many large requests. Try again soon."
            )
        self._budget.used += wanted - self._held
        self._held = wanted

    def _decode(self, header: str) -> None:
        request = self._request
        named = (coding.strip() for coding in request.headers.get(header, "").lower().split(","))
        codings = [coding for coding in named if coding not in ("", "identity", "chunked")]
        if not codings or not request.body:
            return
        if len(codings) > _MOST_CODINGS or not set(codings) <= {"gzip", "x-gzip", "deflate"}:
            message = f'{header.title()} is "{request.headers[header]:.60}". Use gzip, deflate or none.'
            raise HeadraceError("unsupported_encoding", message)
        for coding in reversed(codings):
            request.body = _decompress(request.body, coding, self._limit + 1)
            self._check_size(len(request.body))
        del request.headers[header]
        request.headers["content-length"] = str(len(request.body))


def _decompress(data: bytes, coding: str, most: int) -> bytes:
    """It stops after `most` bytes, however many more there are."""
    try:
        if coding != "deflate":
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
                return file.read(most)
        stream = zlib.decompressobj()
        plain = stream.decompress(data, most)
        if len(plain) < most and not stream.eof:
            raise EOFError("it is cut short")
        return plain
    except (OSError, EOFError, zlib.error) as error:
        raise HeadraceError("bad_request", f"The body is not valid {coding} ({error}).") from None
