"""The server's HTTP/1.1, spoken to over a raw socket."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import limits
from headrace.server import protocol
from headrace.server.protocol import Connection, Connections
from tests.processes import until

HEAD = b"POST /echo HTTP/1.1\r\nHost: localhost\r\n"
CLOSING = b"GET /last HTTP/1.1\r\nConnection: close\r\n\r\n"


def application(request):
    body = request.path.encode() + b"=" + request.body

    async def slowly():
        await asyncio.sleep(0.01)
        request.respond(200, {}, body)

    async def in_parts():
        request.begin(200, {})
        await request.responder.write(body)
        await request.responder.write(b"more")
        request.responder.end()

    async def failing():
        raise ValueError("on purpose")

    if request.path == "/fail":
        raise ValueError("on purpose")
    if work := {"/slow": slowly, "/stream": in_parts, "/fail-later": failing}.get(request.path):
        return work()
    if request.path == "/headers":
        body += repr(request.headers).encode()
    elif request.path == "/large":
        body += b"x" * 2_000_000
    request.respond(200, {"x-name": "a\r\nset-cookie: b"} if request.path == "/split" else {}, body)
    return None


async def exchange(*packets, then_eof=False):
    """All that the server sends until it closes the connection."""
    connections = Connections(application)
    server = await asyncio.get_running_loop().create_server(lambda: Connection(connections), "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    for packet in packets:
        writer.write(packet)
        await asyncio.sleep(0.001)
    if then_eof:
        writer.write_eof()
    answer = await reader.read()
    writer.close()
    server.close()
    await connections.close(5)
    assert connections.open == set()
    return answer


def bodies(answer):
    return re.findall(rb"\r\n\r\n(/.*?)(?=HTTP/1.1|$)", answer)


PIPELINE = b"".join(
    [
        b"POST /slow HTTP/1.1\r\nContent-Length: 3\r\n\r\none",
        HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\nTrailer: x\r\n\r\n",
        HEAD + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 5\r\n\r\nthree",
        b"GET /caf%C3%A9?q=1 HTTP/1.1\r\n\r\n",
        b"OPTIONS * HTTP/1.1\r\n\r\n",
        CLOSING,
    ]
)


@given(st.lists(st.integers(0, len(PIPELINE)), max_size=3).map(sorted))
def test_requests_are_answered_in_order_however_they_are_cut_into_packets(cuts):
    packets = [PIPELINE[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    answered = bodies(asyncio.run(exchange(*packets)))
    assert answered == [b"/slow=one", b"/echo=two", b"/echo=three", "/café=".encode(), b"/*=", b"/last="]


async def test_a_body_of_unknown_length_is_chunked_except_for_an_old_client():
    assert b"chunked\r\n\r\n8\r\n/stream=\r\n4\r\nmore\r\n0\r\n\r\nHTTP" in await exchange(
        b"GET /stream HTTP/1.1\r\n\r\n" + CLOSING
    )
    assert (await exchange(b"GET /stream HTTP/1.0\r\n\r\n")).endswith(b"\r\n\r\n/stream=more")


async def test_a_whole_request_is_answered_whatever_follows_it():
    slow = b"POST /slow HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"
    assert bodies(await exchange(slow, then_eof=True)) == [b"/slow=hi"]
    assert bodies(await exchange(slow + b"\xa9 stray")) == [b"/slow=hi"]


async def test_repeated_headers_are_joined_and_trailers_are_not_headers():
    head = b"POST /headers HTTP/1.1\r\nX-A: 1\r\nx-a: 2 \r\nTransfer-Encoding: chunked\r\n\r\n"
    answer = await exchange(head + b"0\r\nX-Late: 3\r\n\r\n" + CLOSING)
    assert bodies(answer)[0] == b"/headers={'x-a': '1, 2', 'transfer-encoding': 'chunked'}"


async def test_trailers_count_towards_the_limit_on_headers():
    trailers = (b"X-Late: " + b"x" * 1000 + b"\r\n") * 70
    answer = await exchange(HEAD + b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + trailers)
    assert answer.startswith(b"HTTP/1.1 431 ")


async def test_answers_wait_for_a_client_that_reads_slowly():
    answer = await exchange(b"GET /large HTTP/1.1\r\n\r\n" * 8, CLOSING)
    assert [len(body) for body in bodies(answer)] == [2_000_007] * 8 + [6]


async def test_head_gets_no_body():
    assert bodies(await exchange(b"HEAD /a HTTP/1.1\r\n\r\n" + CLOSING)) == [b"/last="]


async def test_a_client_that_asks_first_is_told_to_go_on():
    answer = await exchange(HEAD + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n", b"hi" + CLOSING)
    assert (answer.startswith(b"HTTP/1.1 100 Continue\r\n\r\n"), bodies(answer)[0]) == (True, b"/echo=hi")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (HEAD + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (limits.BODY_BYTES + 1), 413),
        (HEAD + b"X-Long: " + b"x" * 66_000, 431),
        (b"GET /fail HTTP/1.1\r\n\r\n", 500),
        (b"GET /fail-later HTTP/1.1\r\n\r\n", 500),
        (b"GET /split HTTP/1.1\r\n\r\n", 500),
    ],
    ids=lambda value: str(value)[-30:],
)
async def test_what_cannot_be_answered_gets_a_status_and_the_connection_closes(request_bytes, status):
    answer = await exchange(request_bytes)
    assert (answer.startswith(b"HTTP/1.1 %d " % status), b"set-cookie" in answer) == (True, False)


async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(protocol, "_TICK_SECONDS", 0.001)
    connections = Connections(application)
    server = await asyncio.get_running_loop().create_server(lambda: Connection(connections), "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    writer.write(HEAD)
    assert await reader.read() == b""
    writer.close()
    server.close()
    await connections.close(5)
    assert connections.open == set()


async def test_a_client_that_never_reads_its_answers_is_dropped(monkeypatch):
    monkeypatch.setattr(protocol, "_TICK_SECONDS", 0.0001)
    connections = Connections(application)
    server = await asyncio.get_running_loop().create_server(lambda: Connection(connections), "127.0.0.1", 0)
    _, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    writer.write(b"GET /large HTTP/1.1\r\n\r\n" * 20)
    await until(lambda: connections.open)
    await until(lambda: not connections.open, 5)
    writer.close()
    server.close()
    await connections.close(5)
