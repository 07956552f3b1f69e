import asyncio
import base64
import gzip
import hmac
import json
import time
import zlib

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from headrace.common import limits, values
from tests.processes import until

SECRET = "correct-horse-battery-staple-and-more"
BODY = b'{"a":  1}'


@pytest.fixture(params=["served", "mounted"])
def project(project, request):
    project.is_mounted = request.param == "mounted"
    return project


def echo(trigger="", body='"{{hook}}"'):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: in, {trigger}}}
          - {{type: webhookResponse, name: reply, body: {body}}}
        edges: [{{source: hook, target: reply}}]
    """


@pytest.mark.parametrize(
    ("content_type", "sent", "parsed"),
    [
        ("application/vnd.api+json; charset=utf-8", '{"a": "é"}'.encode(), {"a": "é"}),
        ("application/json; charset=iso-8859-1", '{"a": "é"}'.encode("latin-1"), {"a": "é"}),
        ("application/json; charset=utf-16", '{"a": "é"}'.encode("utf-16"), {"a": "é"}),
        ("application/json", '{"a": "é"}'.encode("utf-8-sig"), {"a": "é"}),
        (None, b'{"id": 9007199254740993123}', {"id": 9007199254740993123}),
        ("application/x-www-form-urlencoded", b'{"a": "b=c&d"}', {"a": "b=c&d"}),
        ("application/x-www-form-urlencoded", b"a=1&a=2&b=x+y%C3%A9", {"a": ["1", "2"], "b": "x yé"}),
        ("text/plain", b"plain words", "plain words"),
        ("application/octet-stream", b"\xff\x00", "/wA="),
        (None, b"", None),
    ],
)
async def test_a_body_is_parsed(project, content_type, sent, parsed):
    await project.open(echo())
    headers = {"content-type": content_type} if content_type else {}
    request = (await project.http.post("/webhook/in?q=1&e=", content=sent, headers=headers)).json()
    assert (request["body"], request["query"]) == (parsed, {"q": "1", "e": ""})
    assert (request["method"], request["path"], request["auth"]) == ("POST", "/webhook/in", None)


async def test_multipart_gives_fields_and_files(project):
    await project.open(echo(body='"{{hook.body}}"'))
    response = await project.http.post(
        "/webhook/in", data={"a": "é"}, files={"f": ("x.png", b"\xff\x00", "image/png")}
    )
    assert response.json() == {"a": "é", "f": {"filename": "x.png", "mediaType": "image/png", "data": "/wA="}}


@pytest.mark.parametrize(
    ("content_type", "sent", "status", "told"),
    [
        ("application/json", b'{"a": ', 400, "not valid JSON"),
        ("application/x-www-form-urlencoded", b"{'a': 1}", 400, "not valid JSON"),
        ("application/json", '{"a": "é"}'.encode("latin-1"), 400, "not UTF-8"),
        (
            "multipart/form-data; boundary=x",
            b"--x\r\nContent-Disposition: form-data; name=a\r\n\r\n1",
            400,
            "cut short",
        ),
        ("application/json", b"[" * 200 + b"]" * 200, 400, "nested"),
        ("application/x-www-form-urlencoded", b"a=" + b"%41" * 1_000_001, 413, "escaped bytes"),
        ("multipart/form-data; boundary=x", b"--x\r\n\r\n\r\n" * 10_001 + b"--x--", 413, "10,000 fields"),
        ("text/plain", b"x" * (limits.BODY_BYTES + 1), 413, "larger than 16 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_bad_body_is_refused_and_starts_no_run(project, content_type, sent, status, told):
    await project.open(echo())
    response = await project.http.post("/webhook/in", content=sent, headers={"content-type": content_type})
    assert (response.status_code, told in response.json()["error"]) == (status, True)
    assert (await project.api("GET", "/runs")).json()["items"] == []


async def test_a_long_id_keeps_every_digit_in_storage(project):
    await project.open(echo(body='{id: "{{input.id}}", text: "no. {{input.id}}"}'))
    response = await project.http.post("/webhook/in", json={"id": 9007199254740993123})
    assert response.json() == {"id": 9007199254740993123, "text": "no. 9007199254740993123"}
    [run] = (await project.api("GET", "/runs")).json()["items"]
    assert (await project.api("GET", f"/runs/{run['id']}")).json()["input"]["body"][
        "id"
    ] == 9007199254740993123


async def test_paths_methods_and_missing_fields(project):
    await project.open(echo(body='"{{input.name}}"'))
    assert (await project.http.post("/webhook/other")).status_code == 404
    wrong = await project.http.get("/webhook/in")
    assert (wrong.status_code, wrong.headers["allow"]) == (405, "POST")
    missing = await project.http.post("/webhook/in", json={})
    assert (missing.status_code, missing.json()["error"]) == (400, 'The request has no "name".')


async def test_a_path_can_take_parameters_and_an_exact_one_wins(project):
    await project.open("""
        nodes:
          - {type: webhookTrigger, name: any, path: "orders/:id", method: GET}
          - {type: webhookTrigger, name: new, path: orders/new, method: GET}
          - {type: webhookResponse, name: reply, body: "{{input.params ?? 'exact'}}"}
        edges: [{source: any, target: reply}, {source: new, target: reply}]
    """)
    replies = [await project.http.get(f"/webhook/orders/{rest}") for rest in ("a%2F%C3%A9", "new", "a/b", "")]
    assert (replies[0].json(), replies[1].text) == ({"id": "a/é"}, "exact")
    assert [reply.status_code for reply in replies[2:]] == [404, 404]


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def basic(login):
    return {"authorization": "Basic " + base64.b64encode(login.encode()).decode()}


DIGEST = hmac.digest(SECRET.encode(), BODY, "sha256")


@pytest.mark.parametrize(
    ("settings", "right", "wrong", "auth"),
    [
        ("type: bearer", bearer(SECRET), bearer("é".encode().hex()), {"type": "bearer"}),
        (
            "type: basic, username: al",
            basic(f"al:{SECRET}"),
            basic(f"bo:{SECRET}"),
            {"type": "basic", "username": "al"},
        ),
        ("type: header", {"X-API-Key": SECRET}, {"X-API-Key": ""}, {"type": "header"}),
        ("type: header, header: X-Pass", {"x-pass": SECRET}, {"X-API-Key": SECRET}, {"type": "header"}),
        (
            "type: hmac",
            {"X-Hub-Signature-256": f"sha256={DIGEST.hex()}"},
            {"X-Signature": "00"},
            {"type": "hmac"},
        ),
        (
            "type: hmac, header: X-Mac",
            {"X-Mac": base64.b64encode(DIGEST)},
            {"X-Mac": SECRET},
            {"type": "hmac"},
        ),
        (
            "type: jwt, audience: shop",
            bearer(jwt.encode({"sub": "al", "aud": "shop"}, SECRET)),
            bearer(jwt.encode({"sub": "al", "aud": "shop", "exp": time.time() - 600}, SECRET)),
            {"sub": "al", "aud": "shop"},
        ),
        (
            "type: jwt",
            bearer(jwt.encode({"a": 1}, SECRET)),
            bearer(jwt.encode({"a": 1}, None, "none")),
            {"a": 1},
        ),
    ],
)
async def test_authentication(project, monkeypatch, settings, right, wrong, auth):
    monkeypatch.setenv("HOOK", SECRET)
    await project.open(echo(f'authentication: {{{settings}, secret: "${{env.HOOK}}"}}'))
    for headers in ({}, wrong):
        assert (await project.http.post("/webhook/in", content=BODY, headers=headers)).status_code == 401
    request = (await project.http.post("/webhook/in", content=BODY, headers=right)).json()
    assert request["auth"] == auth
    assert request["headers"].keys().isdisjoint(name.lower() for name in right)


async def test_a_jwt_is_verified_with_a_public_key(project, monkeypatch):
    private = ec.generate_private_key(ec.SECP256R1())
    pem = private.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    monkeypatch.setenv("HOOK", pem.decode())
    await project.open(echo('authentication: {type: jwt, secret: "${env.HOOK}"}'))
    tokens = (jwt.encode({"sub": "al"}, private, "ES256"), jwt.encode({"sub": "al"}, SECRET))
    assert [(await project.http.post("/webhook/in", headers=bearer(t))).status_code for t in tokens] == [
        200,
        401,
    ]


async def test_nobody_gets_in_when_the_secret_is_not_set(project, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    for reference in ("${env.EMPTY}", "${secret.ABSENT}"):
        await project.open(echo(f'authentication: {{type: header, secret: "{reference}"}}'))
        for value in ("", reference):
            assert (await project.http.post("/webhook/in", headers={"x-api-key": value})).status_code == 401


async def test_a_response_keeps_the_callers_text_as_text(project):
    await project.open(
        echo(body='"<p>{{input.name}}</p>", contentType: text/html, headers: {X-Name: "{{input.name}}"}')
    )
    response = await project.http.post("/webhook/in", json={"name": "<b>\r\nSet-Cookie: a"})
    assert response.text == "<p>&lt;b&gt;\r\nSet-Cookie: a</p>"
    assert response.headers["content-security-policy"] == "script-src 'none'"
    assert response.headers["x-name"] == "<b>%0D%0ASet-Cookie: a"


AGENT = """
    nodes:
      - {type: webhookTrigger, name: hook, path: in, MORE}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
    edges: [{source: hook, target: agent}]
"""


async def test_without_a_response_node_the_reply_sums_up_the_run(project):
    await project.open(AGENT.replace("MORE", ""))
    summary = (await project.http.post("/webhook/in", json={"message": "Hi", "sessionId": 7})).json()
    assert summary == {"runId": summary["runId"], "sessionId": "7", "status": "completed", "response": "ok"}


@pytest.mark.parametrize("is_immediate", [True, False])
async def test_a_late_answer_is_at_an_unguessable_url(project, mock, monkeypatch, is_immediate):
    monkeypatch.setattr(limits, "REPLY_SECONDS", 0.05)
    released = asyncio.Event()

    async def answer(request):
        return await released.wait() and "late"

    mock.answer = answer
    agent = await project.open(AGENT.replace("MORE", "responseMode: immediate" * is_immediate))
    accepted = await project.http.post("/webhook/in", json={"message": "Hi"})
    url = accepted.json()["resultUrl"]
    assert [accepted.status_code, (await project.http.get(url)).status_code] == [202, 202]
    assert (await project.http.get(url[:-1] + "x")).status_code == 404
    released.set()
    await agent.result(accepted.json()["runId"])
    await project.open()
    assert (await project.http.get(url)).json()["response"] == "late"


async def test_one_idempotency_key_makes_one_run(project, mock):
    def deliver(key="event-1"):
        return project.http.post("/webhook/in", json={"message": "Hi"}, headers={"Idempotency-Key": key})

    await project.open(AGENT.replace("MORE", ""))
    first = await asyncio.gather(deliver(), deliver())
    await project.crash()
    assert [response.json() for response in first] == [(await deliver()).json()] * 2
    assert len(mock.requests) == 1
    assert (await deliver("event-2")).json()["runId"] != first[0].json()["runId"]


async def test_a_failure_shows_no_internals(project):
    project.tools("@tool\ndef fail(): raise ValueError('the password table is locked')")
    await project.open("""
        nodes: [{type: webhookTrigger, name: in}, {type: tool, name: fail, toolName: fail}]
        edges: [{source: in, target: fail}]
    """)
    response = await project.http.post("/webhook/in")
    assert (response.status_code, set(response.json())) == (500, {"error", "runId"})
    assert "password" not in response.text
    assert "headrace" not in response.text.lower()


async def test_a_full_queue_gives_429(project, monkeypatch):
    monkeypatch.setattr(limits, "SESSION_QUEUE", 2)
    await project.open("""
        nodes: [{type: webhookTrigger, name: in}, {type: approval, name: ok}]
        edges: [{source: in, target: ok}]
    """)
    replies = [await project.http.post("/webhook/in", json={"sessionId": "a"}) for _ in range(3)]
    assert [reply.json().get("status") for reply in replies] == ["approval", "queued", None]
    assert (replies[2].status_code, replies[2].headers["retry-after"]) == (429, "1")


async def test_foreign_hosts_and_origins_are_refused_unless_configured(project):
    project.settings("server: {origins: ['https://shop.example'], hosts: [agent.example]}")
    await project.open(echo())

    def call(method="POST", **headers):
        return project.http.request(method, "/webhook/in", headers=headers)

    for headers in ({"host": "other.example"}, {"origin": "https://other.example"}, {"origin": "null"}):
        assert (await call(**headers)).status_code == 403
    for headers in ({"host": "agent.example:80"}, {"host": "[::1]:3010"}, {"origin": "http://localhost"}):
        assert (await call(**headers)).status_code == 200
    asked = await call("OPTIONS", origin="https://shop.example", **{"access-control-request-method": "POST"})
    for response in (asked, await call(origin="https://shop.example")):
        assert response.headers["access-control-allow-origin"] == "https://shop.example"


@pytest.mark.slow
async def test_tokens_stream_and_hanging_up_cancels_nothing(project, mock):
    project.flow(AGENT.replace("MORE", ""))
    server = await project.serve()
    request = {"json": {"message": "Hi"}, "headers": {"accept": "text/event-stream"}}
    mock.script("One two three")
    lines = (await server.http.post("/webhook/in", **request)).text.splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert [event["type"] for event in events] == ["accepted", "token", "token", "token", "message", "done"]
    assert "".join(event["text"] for event in events[1:4]) == events[-1]["response"] == "One two three"

    hung_up = asyncio.Event()

    async def answer(request):
        return await hung_up.wait() and "Nobody hears this."

    mock.answer = answer
    async with server.http.stream("POST", "/webhook/in", **request):
        await until(lambda: len(mock.requests) == 2)
    hung_up.set()
    newest = (await server.api("GET", "/runs")).json()["items"][0]
    assert (await server.api("GET", f"/runs/{newest['id']}", wait=True)).json()[
        "response"
    ] == "Nobody hears this."


async def test_a_path_is_found_in_any_letter_case_unless_another_fits_as_written(project):
    paths = {"a": "Form", "b": "form/:Id", "c": "FORM/new", "d": "Café", "e": "twin", "f": "Twin"}
    nodes, edges = [], []
    for name, path in paths.items():
        nodes.append({"type": "webhookTrigger", "name": name, "path": path})
        nodes.append(
            {"type": "webhookResponse", "name": f"{name}2", "body": name + "{{input.params.Id ?? ''}}"}
        )
        edges.append({"source": name, "target": f"{name}2"})
    await project.open(json.dumps({"nodes": nodes, "edges": edges}))
    asked = ["form", "FORM/", "form/new", "Form/NEW", "Form/Ab", "CAFE\u0301", "twin", "Twin"]
    answers = [(await project.http.post(f"/webhook/{path}")).text for path in asked]
    assert answers == ["a", "a", "bnew", "c", "bAb", "d", "e", "f"]
    assert (await project.http.get("/webhook/form")).status_code == 405


@pytest.mark.parametrize(
    ("coding", "sent"),
    [
        ("gzip", gzip.compress(BODY)),
        ("GZIP", gzip.compress(BODY[:3]) + gzip.compress(BODY[3:])),
        ("deflate", zlib.compress(BODY)),
        ("deflate, gzip", gzip.compress(zlib.compress(BODY))),
    ],
    ids=["gzip", "two members", "deflate", "both"],
)
async def test_a_compressed_body_is_decompressed_and_signed_as_it_was_sent(
    project, monkeypatch, coding, sent
):
    monkeypatch.setenv("HOOK", SECRET)
    await project.open(echo('authentication: {type: hmac, secret: "${env.HOOK}"}'))
    headers = {"content-encoding": coding, "x-signature": hmac.digest(SECRET.encode(), sent, "sha256").hex()}
    request = (await project.http.post("/webhook/in", content=sent, headers=headers)).json()
    assert (request["body"], "content-encoding" in request["headers"]) == ({"a": 1}, False)


@pytest.mark.parametrize(
    ("coding", "sent", "status", "told"),
    [
        ("gzip", gzip.compress(bytes(limits.BODY_BYTES + 1)), 413, "larger than 16 MiB"),
        ("deflate", zlib.compress(bytes(limits.BODY_BYTES + 1)), 413, "larger than 16 MiB"),
        ("gzip", gzip.compress(BODY)[:-9], 400, "not valid gzip"),
        ("deflate", zlib.compress(BODY)[:-5], 400, "cut short"),
        ("gzip", BODY, 400, "not valid gzip"),
        ("br", BODY, 415, "Use gzip, deflate or none"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_body_that_cannot_be_decompressed_starts_no_run(project, coding, sent, status, told):
    await project.open(echo())
    response = await project.http.post("/webhook/in", content=sent, headers={"content-encoding": coding})
    assert (response.status_code, told in response.json()["error"]) == (status, True)
    assert (await project.api("GET", "/runs")).json()["items"] == []


async def test_json_of_too_many_values_is_refused_and_text_with_as_many_commas_is_not(project):
    await project.open(echo(body='"{{hook.body.length}}"'))
    too_many = b"[" + b"[]," * values.MAX_JSON_VALUES + b"0]"
    refused = await project.http.post("/webhook/in", content=too_many)
    assert (refused.status_code, "1,000,000 values" in refused.json()["error"]) == (413, True)
    text = await project.http.post(
        "/webhook/in", content=too_many + b"!", headers={"content-type": "text/csv"}
    )
    assert text.json() == len(too_many) + 1


async def test_each_cookie_has_its_own_line_also_in_a_stored_reply(project):
    cookies = '["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b={{input.name}}"]'
    await project.open(echo(body=f"ok, headers: {{Set-Cookie: {cookies}, set-cookie: c=3}}"))
    for _ in range(2):
        response = await project.http.post(
            "/webhook/in", json={"name": "x\r\ny"}, headers={"idempotency-key": "k"}
        )
        lines = response.headers.get_list("set-cookie")
        assert lines == ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=x%0D%0Ay", "c=3"]
        await project.open()


@pytest.mark.parametrize(
    ("settings", "headers", "base"),
    [
        (
            "",
            {"x-forwarded-prefix": "/agents/", "x-forwarded-proto": "https, http"},
            "https://localhost/agents",
        ),
        ("", {"x-forwarded-host": "shop.example:8443"}, "http://shop.example:8443"),
        ("", {"x-forwarded-prefix": '/a"b', "x-forwarded-host": "a/b"}, "http://localhost"),
        ("publicUrl: 'https://shop.example/a/'", {"host": "shop.example"}, "https://shop.example/a"),
        ("publicUrl: '${env.SITE}/a'", {"origin": "https://env.example"}, "https://env.example/a"),
    ],
)
async def test_a_result_url_is_where_the_caller_reaches_the_server(
    project, monkeypatch, settings, headers, base
):
    monkeypatch.setenv("SITE", "https://env.example")
    project.settings(f"server: {{{settings}}}")
    await project.open(echo("responseMode: immediate"))
    url = (await project.http.post("/webhook/in", headers=headers)).json()["resultUrl"]
    assert url.startswith(f"{base}/results/")


@pytest.mark.parametrize(
    ("claims", "key", "told"),
    [
        ({"aud": "shop"}, SECRET, "authentication.audience"),
        ({"exp": 1}, SECRET, "expired"),
        ({"aud": "shop"}, SECRET[::-1], "missing or wrong"),
    ],
)
async def test_only_a_genuine_jwt_is_told_why_it_is_refused(project, monkeypatch, claims, key, told):
    monkeypatch.setenv("HOOK", SECRET)
    await project.open(echo('authentication: {type: jwt, secret: "${env.HOOK}"}'))
    response = await project.http.post("/webhook/in", headers=bearer(jwt.encode(claims, key)))
    assert (response.status_code, told in response.json()["error"]) == (401, True)
