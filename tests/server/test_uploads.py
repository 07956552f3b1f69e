"""What the server spends on a body before its run is admitted."""

import asyncio
import gc
import gzip
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common import limits, values
from headrace.common.errors import HeadraceError
from headrace.server.http import uploads
from headrace.web.request import Request
from tests.processes import until

FLOW = """
    nodes:
      - {type: webhookTrigger, name: open}
      - {type: webhookTrigger, name: keyed, authentication: {type: header, secret: "${env.HOOK}"}}
      - {type: webhookTrigger, name: signed, authentication: {type: hmac, secret: "${env.HOOK}"}}
      - {type: webhookResponse, name: reply, body: "{{input.body}}"}
    edges: [{source: open, target: reply}, {source: keyed, target: reply}]
"""
KEY = "x-api-key: the key of the hook"
PROXIED = "x-forwarded-for: 203.0.113.7"


@pytest.fixture
async def begin(project, monkeypatch):
    """Sends the head of a POST and the start of its body, and returns the connection."""
    monkeypatch.setenv("HOOK", "the key of the hook")
    await project.open(FLOW)
    writers = []

    async def begin(path, *headers, length=limits.MIB, body=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", project.port)
        lines = [
            f"POST {path} HTTP/1.1",
            "connection: close",
            *headers,
            *[f"content-length: {length}"] * bool(length),
        ]
        writer.write("\r\n".join([*lines, "", ""]).encode() + body)
        writers.append(writer)
        return reader, writer

    yield begin
    for writer in writers:
        writer.transport.abort()
    await until(lambda: project.agent.asgi.budget.used == 0)


async def status_of(connection):
    return int((await connection[0].readline()).split()[1])


@pytest.mark.parametrize(
    ("path", "headers", "length", "status"),
    [
        ("/webhook/absent", [], limits.MIB, 404),
        ("/webhook/keyed", [], limits.MIB, 401),
        ("/webhook/keyed", ["expect: 100-continue"], 10, 401),
        ("/webhook/signed", [], limits.MIB, 401),
        ("/api/runs", [], limits.MIB, 401),
        ("/healthz", [], limits.MIB, 413),
        ("/webhook/open", ["expect: 100-continue"], limits.BODY_BYTES + 1, 413),
        ("/webhook/open", [PROXIED], 15_000_000, 413),
    ],
)
async def test_a_request_is_refused_before_its_body_is_sent(begin, path, headers, length, status):
    assert await status_of(await begin(path, *headers, length=length)) == status


async def test_a_body_of_unknown_length_is_refused_at_the_limit(begin):
    chunk = b"100000\r\n" + bytes(limits.MIB) + b"\r\n"
    upload = await begin("/webhook/open", PROXIED, "transfer-encoding: chunked", length=None, body=chunk * 9)
    assert await status_of(upload) == 413


async def test_a_transfer_coding_is_removed(begin):
    packed = gzip.compress(b'{"a": 1}')
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed)
    reader, _ = await begin("/webhook/open", "transfer-encoding: gzip, chunked", length=None, body=body)
    assert (await reader.read()).endswith(b'\r\n\r\n{"a":1}')


async def test_a_fast_start_does_not_pay_for_a_stall(begin, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.05)
    assert await status_of(await begin("/webhook/open", body=bytes(limits.MIB - 1))) == 408


async def test_a_body_that_is_cut_short_starts_no_run(project, begin):
    upload = await begin("/webhook/open", body=bytes(100_000))
    upload[1].write_eof()
    assert await status_of(upload) == 400
    assert (await project.api("GET", "/runs")).json()["items"] == []


async def test_strangers_get_half_of_the_budget_and_small_requests_need_none(project, begin, monkeypatch):
    monkeypatch.setattr(uploads, "BUDGET_BYTES", 2 * limits.MIB)
    most = b"x" * (limits.MIB - 1)
    first = await begin("/webhook/open", PROXIED, body=most)
    await until(lambda: project.agent.asgi.budget.used > 1_000_000)
    assert await status_of(await begin("/webhook/open", PROXIED, body=most)) == 429
    assert await status_of(await begin("/webhook/signed", PROXIED, "x-signature: 0", body=most)) == 429
    assert await status_of(await begin("/webhook/open", PROXIED, length=9000, body=most[:9000])) == 200
    assert await status_of(await begin("/webhook/keyed", PROXIED, KEY, body=most + b"x")) == 200
    first[1].write(b"x")
    assert await status_of(first) == 200


async def test_a_deploy_during_an_upload_applies_to_it(project, begin):
    upload = await begin("/webhook/open", body=bytes(limits.MIB - 1))
    await until(lambda: project.agent.asgi.budget.used)
    project.flow(
        FLOW.replace("name: open", "name: open, path: old").replace("name: keyed", "name: keyed, path: open")
    )
    await project.agent.deploy()
    upload[1].write(b"x")
    assert await status_of(upload) == 401


@pytest.mark.parametrize("headers", [{}, {"idempotency-key": "k"}, {"accept": "text/event-stream"}])
async def test_a_body_is_let_go_once_its_run_is_admitted(project, mock, headers):
    released = asyncio.Event()

    async def answer(request):
        return await released.wait() and "done"

    mock.answer = answer
    agent = await project.open("""
        nodes: [{type: webhookTrigger, name: in}, {type: chatModel, name: model, prompt: Hi}]
        edges: [{source: in, target: model}]
    """)
    caller = asyncio.create_task(
        project.http.post("/webhook/in", json={"a": "x" * limits.MIB}, headers=headers)
    )
    await until(lambda: mock.requests and agent.asgi.budget.used == 0)
    assert {
        each.body for each in gc.get_objects() if type(each) is Request and each.path == "/webhook/in"
    } == {b""}
    released.set()
    assert (await caller).status_code == 200


def count(value):
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inside))


TEXT = st.text('[]{}," \\a')
JSON = st.recursive(
    st.none() | st.integers() | TEXT, lambda each: st.lists(each) | st.dictionaries(TEXT, each)
)


@pytest.mark.slow
@given(JSON, st.sampled_from([None, 1]), st.integers(1, 9))
def test_the_limit_on_values_is_exact(value, indent, slice_size):
    text = json.dumps([value, 0], indent=indent) + "  "
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(values, "_SLICE_BYTES", slice_size)
        patch.setattr(values, "MAX_JSON_VALUES", count(value) + 2)
        assert values.from_json(text) == [value, 0]
        patch.setattr(values, "MAX_JSON_VALUES", count(value) + 1)
        with pytest.raises(HeadraceError, match="more than"):
            values.from_json(text)
        assert values.from_json(text, any_size=True) == [value, 0]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit.")
def test_the_limit_on_open_files_is_raised_and_half_of_it_is_for_connections():
    script = """if True:
        import resource
        from headrace.server.http import capacity
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1000))
        capacity.raise_open_files_limit()
        print(capacity.most_connections())
    """
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"500"
