"""The server's HTTP/1.1, spoken to over a raw socket."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.common.errors import HeadraceError
from headrace.server.http import protocol
from headrace.server.http.protocol import Connection, Connections
from headrace.server.http.reader import HEAD_BYTES
from tests.processes import until

HEAD = b"POST /echo HTTP/1.1\r\nHost: localhost\r\n"
CLOSING = b"GET /last HTTP/1.1\r\nConnection: close\r\n\r\n"


async def read_then_answer(request, arrival, parts):
    try:
        await arrival
    except HeadraceError as error:
        request.refuse(error)
        return
    request.body, request.is_read = b"".join(parts), True
    if work := application(request):
        await work


def application(request):
    if not request.is_read and request.path != "/refuse":
        parts = []
        return read_then_answer(request, request.exchange.receive_body(parts.append), parts)
    body = request.path.encode() + b"=" + request.body

    async def slowly():
        await asyncio.sleep(0.01)
        request.respond(200, {}, body)

    async def in_parts():
        request.begin(200, {})
        await request.exchange.write(body)
        await request.exchange.write(b"more")
        request.exchange.end()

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
        (HEAD + b"Transfer-Encoding: gzip\r\n\r\nabcdefgh", 400),
        (b"GET /a HTTP/1.1\n\nGET /b HTTP/1.1\r\n\r\n", 400),
        (b"GET /a HTTP/1.1\r\nA: b\r\n\nGET /b HTTP/1.1\r\n\r\n", 400),
        (b"GET /a HTTP/1.1\nHost: localhost\n\n", 400),
        (HEAD + b"X-A: 1\r\n Content-Length: 3\r\n\r\nabc", 400),
        (HEAD + b"Content-Length : 3\r\n\r\nabc", 400),
        (HEAD + b"X-A: 1\rContent-Length: 3\r\n\r\nabc", 400),
        (HEAD + b"X-A: 1\nContent-Length: 3\r\n\r\nabc", 400),
        (HEAD + b"no colon\r\n\r\n", 400),
        (b"GET /a HTTP/1.1\nContent-Length: 3\r\n\r\nabc", 400),
        (b"GET /a\nContent-Length: 3\r\n\r\nabc", 400),
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (HEAD + b"".join(b"X-%d: 1\r\n" % number for number in range(200)) + b"\r\n", 431),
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


def head_of(size):
    start, end = HEAD + b"X-Long: ", b"\r\n\r\n"
    return start + b"x" * (size - len(start + end)) + end


@pytest.mark.parametrize("cut", [0, 30, 40_000, HEAD_BYTES - 2])
@pytest.mark.parametrize(("size", "status"), [(HEAD_BYTES, b"200"), (HEAD_BYTES + 1, b"431")])
async def test_the_limit_on_headers_is_exact_wherever_the_packets_end(cut, size, status):
    head = head_of(size)
    answer = await exchange(HEAD + b"Content-Length: 2\r\n\r\nhi" + head[:cut], head[cut:] + CLOSING)
    assert re.findall(rb"HTTP/1.1 (\d+)", answer)[:2] == [b"200", status]


@given(
    st.lists(st.sampled_from([b"\r\n", b"\r", b"0\r\n\r\n", b"a" * 9000]), min_size=1, max_size=6), st.data()
)
@settings(max_examples=40)
def test_a_chunked_body_may_hold_what_looks_like_its_end(parts, data):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)
    sent = HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n" + CLOSING
    cut = data.draw(st.integers(0, len(sent)))
    answer = asyncio.run(exchange(sent[:cut], sent[cut:]))
    assert b"\r\n\r\n/echo=" + b"".join(parts) + b"HTTP/1.1 200" in answer
    assert answer.endswith(b"/last=")


async def test_an_answer_that_comes_before_the_body_reaches_a_client_that_sends_it_all():
    answer = await exchange(b"POST /refuse HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n", CLOSING * 200_000)
    assert (bodies(answer), b"connection: close" in answer) == ([b"/refuse="], True)


@pytest.fixture
async def server(monkeypatch):
    """Its clock stands still, and `tick` moves it."""
    monkeypatch.setattr(protocol, "_TICK_SECONDS", 3600)
    connections, writers = Connections(application), []
    listening = await asyncio.get_running_loop().create_server(
        lambda: Connection(connections), "127.0.0.1", 0
    )

    async def connect(sent=b""):
        reader, writer = await asyncio.open_connection(*listening.sockets[0].getsockname())
        writers.append(writer)
        writer.write(sent)
        await asyncio.sleep(0.02)
        return reader

    def tick(seconds):
        for _ in range(seconds):
            connections._next_tick.cancel()
            connections._tick()

    yield SimpleNamespace(connections=connections, connect=connect, tick=tick)
    for writer in writers:
        writer.transport.abort()
    listening.close()
    await connections.close(0)
    await until(lambda: not connections.open)
    assert connections.buffered_bytes == 0


async def test_an_idle_connection_is_closed(server):
    reader = await server.connect()
    await until(lambda: server.connections.open)
    server.tick(76)
    assert await reader.read() == b""


@pytest.mark.parametrize("sent", [HEAD, HEAD + b"Content-Length: 5\r\n\r\nhi"])
async def test_a_request_that_is_never_finished_gets_408(server, sent):
    reader = await server.connect(sent)
    await until(lambda: any(each.reader.buffer for each in server.connections.open))
    server.tick(21)
    assert (await reader.read()).startswith(b"HTTP/1.1 408 ")
    server.tick(31)
    await until(lambda: not server.connections.open)


async def test_a_client_that_never_reads_its_answers_is_dropped(server):
    await server.connect(b"GET /large HTTP/1.1\r\n\r\n" * 20)
    await until(lambda: server.connections._unread)
    server.tick(601)
    await until(lambda: not server.connections.open)


async def test_answers_that_are_not_read_are_bounded_together(server, monkeypatch):
    monkeypatch.setattr(protocol, "UNREAD_BYTES", 1)
    for _ in range(3):
        await server.connect(b"GET /large HTTP/1.1\r\n\r\n" * 20)
    await until(lambda: len(server.connections.open) == 1)


async def test_unfinished_heads_are_bounded_together_and_small_requests_still_pass(server, monkeypatch):
    monkeypatch.setattr(protocol, "BUFFERED_BYTES", 50_000)
    await server.connect(head_of(60_000)[:-2])
    await until(lambda: server.connections.buffered_bytes > 40_000)
    second, small = await server.connect(head_of(60_000)[:-2]), await server.connect(CLOSING)
    assert [(await each.read())[:12] for each in (second, small)] == [b"HTTP/1.1 429", b"HTTP/1.1 200"]


async def test_at_capacity_a_caller_is_refused_unless_a_slow_connection_can_make_room(server):
    server.connections.capacity = 4
    for sent in (b"", HEAD, *[HEAD + b"Content-Length: 99999\r\n\r\n"] * 2):
        await server.connect(sent)
    await until(lambda: sum(bool(each.request) for each in server.connections.open) == 2)
    refused = await (await server.connect(CLOSING)).read()
    assert (refused[:12], b"retry-after: 1" in refused) == (b"HTTP/1.1 503", True)
    server.tick(2)
    waiting = [await server.connect(b"GET /a HTTP/1.1\r\n\r\n") for _ in range(4)]
    assert [await each.readline() for each in waiting] == [b"HTTP/1.1 200 OK\r\n"] * 4
    assert len(server.connections.open) == 4
