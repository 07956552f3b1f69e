import asyncio
import json
import time
from email.parser import BytesParser
from email.policy import HTTP

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.integrations.http.policy import AddressPolicy
from headrace.integrations.http.retry_after import retry_after
from headrace.integrations.http.urls import parse_url
from tests.conftest import Site


def requesting(settings):
    return f"""
        nodes: [{{type: trigger, name: start}}, {{type: httpRequest, name: call, {settings}}}]
        edges: [{{source: start, target: call}}]
    """


def drop(request):
    request.transport.close()
    return web.Response()


async def test_the_receiver_gets_the_same_values_and_types(project, site):
    sent = {"text": 'a "b"\n\\ &c=/', "list": [1, "2"]}
    agent = await project.open(
        requesting(
            f'method: post, url: "{site.url}/{{{{input.text}}}}", query: {{q: "{{{{input.text}}}}", n: [1, true]}}, '
            'body: {text: "{{input.text}}", list: "{{input.list}}"}'
        )
    )
    run = await agent.invoke("start", sent)
    [arrival] = site.received
    assert (json.loads(arrival.body), arrival.headers["content-type"]) == (sent, "application/json")
    assert (arrival.query["q"], arrival.query.getall("n")) == (sent["text"], ["1", "true"])
    assert arrival.path.partition("?")[0].count("/") == 1
    assert (run.output["status"], run.output["body"]) == (200, {"ok": True})


async def test_the_method_can_be_computed_and_the_result_put_into_the_input(project, site):
    more = 'body: "{{input.body}}", responseType: text, into: answer'
    agent = await project.open(requesting(f'method: "{{{{input.verb}}}}", url: "{site.url}", {more}'))
    run = await agent.invoke("start", {"verb": "put", "body": None})
    assert (site.received[0].method, site.received[0].body) == ("PUT", b"")
    assert (run.output["verb"], run.output["answer"]["body"]) == ("put", '{"ok": true}')
    assert (await agent.invoke("start", {"verb": "FLY", "body": None})).error["code"] == "bad_value"


async def test_a_form_is_encoded(project, site):
    form = "headers: {Content-Type: application/x-www-form-urlencoded}"
    for body in ('{a: "{{input}}"}', '"a={{input}}"'):
        agent = await project.open(requesting(f'method: POST, url: "{site.url}", {form}, body: {body}'))
        await agent.invoke("start", "x&b=y z")
        assert site.received[-1].body == b"a=x%26b%3Dy+z"


async def test_an_error_status_fails_the_node_unless_it_is_accepted(project, site):
    site.answer = lambda request: web.Response(status=404, text="gone")
    failed = await (await project.open(requesting(f'url: "{site.url}"'))).invoke("start")
    assert (failed.error["code"], failed.error["status"]) == ("http_error", 404)
    accepted = await (await project.open(requesting(f'url: "{site.url}", acceptErrors: true'))).invoke(
        "start"
    )
    assert (accepted.output["status"], accepted.output["body"]) == (404, "gone")


async def test_retries_keep_one_idempotency_key(project, site):
    site.answer = lambda request: web.Response(status=429 if len(site.received) < 3 else 200)
    agent = await project.open(
        requesting(f'method: POST, url: "{site.url}", retry: {{attempts: 3, backoff: 10ms}}')
    )
    assert (await agent.invoke("start")).status == "completed"
    await agent.invoke("start")
    keys = [arrival.headers["idempotency-key"] for arrival in site.received]
    assert keys[0] == keys[1] == keys[2] != keys[3]


@pytest.mark.parametrize("answer", [drop, lambda request: asyncio.Event().wait()], ids=["dropped", "silent"])
@pytest.mark.parametrize(
    ("settings", "status", "tries"),
    [
        ("method: POST", "uncertain", 1),
        ("method: DELETE", "uncertain", 1),
        ("method: GET", "failed", 2),
        ("method: PUT, idempotent: true", "failed", 2),
    ],
)
async def test_a_request_that_is_cut_off_is_repeated_only_if_that_is_safe(
    project, site, answer, settings, status, tries
):
    site.answer = answer
    policy = "timeout: 0.5, retry: {attempts: 2, backoff: 0}"
    run = await (await project.open(requesting(f'{settings}, url: "{site.url}", {policy}'))).invoke("start")
    assert (run.status, len(site.received)) == (status, tries)


async def test_a_post_is_not_sent_again_when_the_page_it_leads_to_fails(project, site):
    site.answer = lambda request: web.Response(
        status=303 if request.method == "POST" else 503, headers={"location": "/"}
    )
    run = await (
        await project.open(requesting(f'method: POST, url: "{site.url}", retry: {{backoff: 0}}'))
    ).invoke("start")
    assert (run.status, [arrival.method for arrival in site.received]) == ("uncertain", ["POST", "GET"])


async def test_a_refused_connection_is_a_plain_failure(project):
    async with Site() as closed:
        pass
    run = await (await project.open(requesting(f'method: POST, url: "{closed.url}"'))).invoke("start")
    assert (run.status, run.error["code"]) == ("failed", "connection_failed")


async def test_a_response_past_the_limit_is_refused(project, site, monkeypatch):
    monkeypatch.setattr(limits, "RESPONSE_BYTES", 1000)
    site.answer = lambda request: web.Response(body=b"x" * 5000)
    run = await (await project.open(requesting(f'url: "{site.url}"'))).invoke("start")
    assert run.error["code"] == "too_large"


async def test_a_computed_host_reaches_a_private_address_only_if_allowed(project, site):
    port = site.address.partition(":")[2]
    agent = await project.open(requesting('url: "{{input}}"'))
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433"):
        assert (await agent.invoke("start", f"http://{host}:{port}/")).status == "failed"
    assert (await agent.invoke("start", site.url)).error["code"] == "address_refused"
    assert site.received == []
    project.settings(f'network: {{allow: ["{site.address}"]}}')
    agent = await project.open()
    for host in ("127.0.0.1", "localhost"):
        assert (await agent.invoke("start", f"http://{host}:{port}/")).status == "completed"


async def test_each_redirect_is_checked_and_takes_no_credentials_along(project, site):
    async with Site() as other:
        site.answer = lambda request: web.Response(
            status=302, headers={"location": other.url if request.path == "/away" else "/away"}
        )
        flow = requesting(f'url: "{site.url}", headers: {{X-Key: mine}}')
        refused = await (await project.open(flow)).invoke("start")
        assert (refused.error["code"], other.received) == ("address_refused", [])
        project.settings(f'network: {{allow: ["{other.address}"]}}')
        assert (await (await project.open()).invoke("start")).status == "completed"
    assert [arrival.headers.get("x-key") for arrival in (*site.received[-2:], *other.received)] == [
        "mine",
        "mine",
        None,
    ]


def test_an_allowed_range_is_held_to_its_port():
    policy = AddressPolicy(["127.0.0.0/8:8080", "[::1]"])
    policy.check_address("127.0.0.9", 8080)
    policy.check_address("::1", 1)
    with pytest.raises(HeadraceError, match=r"127\.0\.0\.9:8081"):
        policy.check_address("127.0.0.9", 8081)


@pytest.mark.parametrize(
    ("charset", "sent"),
    [("iso-8859-1", "latin-1"), ("utf-16", "utf-16"), ("utf-8", "utf-8-sig"), ("none", "utf-8")],
)
async def test_text_is_read_in_its_own_charset(project, site, charset, sent):
    headers = {"content-type": f"text/csv; charset={charset}"}
    site.answer = lambda request: web.Response(body="Grüße".encode(sent), headers=headers)
    agent = await project.open(requesting(f'url: "{site.url}", responseType: text'))
    assert (await agent.invoke("start")).output["body"] == "Grüße"


async def test_a_repeated_header_keeps_every_value(project, site):
    site.answer = lambda request: web.Response(
        headers=[("Link", "</3>; rel=next"), ("link", "</1>; rel=prev")]
    )
    run = await (await project.open(requesting(f'url: "{site.url}"'))).invoke("start")
    assert run.output["headers"]["link"] == "</3>; rel=next, </1>; rel=prev"


async def test_a_request_that_cannot_be_sent_is_a_plain_failure(project, site):
    both = f'url: "http://alex:hunter2@{site.address}", headers: {{Authorization: "{{{{input}}}}"}}'
    run = await (await project.open(requesting(f"method: POST, {both}"))).invoke("start", "Bearer x")
    assert (run.status, run.error["code"], site.received) == ("failed", "bad_value", [])


async def call(project, settings, input=None):
    return await (await project.open(requesting(settings))).invoke("start", input)


def redirect_once(site, status, location="/new", **headers):
    site.answer = lambda request: (
        web.Response(status=status, headers={"location": location, **headers})
        if len(site.received) == 1
        else web.Response()
    )


@pytest.mark.parametrize(
    ("method", "status", "location", "then"),
    [
        ("DELETE", 301, "/new", "DELETE"),
        ("PUT", 301, "/new", "PUT"),
        ("PATCH", 302, "/new", "PATCH"),
        ("POST", 307, "/new", "POST"),
        ("POST", 301, "/old/", "POST"),
        ("POST", 301, "/new", "GET"),
        ("POST", 302, "/old/", "GET"),
        ("PUT", 303, "/new", "GET"),
    ],
)
async def test_a_redirect_keeps_the_method_and_body_unless_it_leads_to_a_result(
    project, site, method, status, location, then
):
    redirect_once(site, status, location)
    await call(project, f'method: {method}, url: "{site.url}/old", body: [1]')
    second = site.received[1]
    assert (second.method, second.path) == (then, location)
    expected = (b"", None) if then == "GET" else (b"[1]", "application/json")
    assert (second.body, second.headers.get("content-type")) == expected


SIGNED = "/day%3D1/19%3A30%7e.csv?c=K%2F2030&d=%2f+%20,;&flag"


async def test_an_encoded_url_is_sent_as_it_was_written(project, site):
    project.settings(f'network: {{allow: ["{site.address}"]}}')
    redirect_once(site, 302, SIGNED)
    await call(project, f'url: "{site.url}{SIGNED}"')
    await call(project, 'url: "{{input}}"', site.url + SIGNED)
    await call(project, f'url: "{site.url}{SIGNED}#top", query: {{e: "a b+/"}}')
    await call(project, f'url: "{site.url}/Zoë 100%?q=a b"')
    paths = [SIGNED] * 3 + [f"{SIGNED}&e=a%20b%2B%2F", "/Zo%C3%AB%20100%25?q=a%20b"]
    assert [arrival.path for arrival in site.received] == paths


@given(
    st.from_regex(
        r"(/(?:[a-z=:,+]|%[0-9a-fA-F]{2}){0,5}){1,3}\?(?:[a-z=&/?.]|%[0-9a-fA-F]{2}){1,9}", fullmatch=True
    )
)
def test_any_valid_path_and_query_stay_as_they_are(target):
    assert parse_url(f"http://host{target}").raw_path_qs == target


@given(st.text())
def test_any_location_is_a_url_or_is_refused(location):
    try:
        assert str(parse_url(location, parse_url("http://host/a"))).startswith("http")
    except HeadraceError as error:
        assert error.code == "bad_value"


@pytest.mark.parametrize(
    ("status", "headers", "outcome", "tries"),
    [
        (500, {}, "uncertain", 1),
        (502, {}, "uncertain", 1),
        (503, {}, "uncertain", 1),
        (504, {}, "uncertain", 1),
        (503, {"retry-after": "0"}, "failed", 2),
        (429, {}, "failed", 2),
        (422, {}, "failed", 1),
    ],
)
async def test_a_post_is_tried_again_only_if_its_status_proves_that_nothing_happened(
    project, site, status, headers, outcome, tries
):
    site.answer = lambda request: web.Response(status=status, headers=headers)
    run = await call(project, f'method: POST, url: "{site.url}", retry: {{attempts: 2, backoff: 0}}')
    assert (run.status, len(site.received)) == (outcome, tries)


async def test_a_gateway_error_does_not_free_a_once_key(project, site):
    site.answer = lambda request: web.Response(status=502)
    agent = await project.open(requesting(f'method: POST, url: "{site.url}", onceKey: order-7'))
    assert [(await agent.invoke("start")).status for _ in range(2)] == ["uncertain"] * 2
    assert len(site.received) == 1


async def test_a_retry_waits_as_long_as_the_server_asks(project, site):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"retry-after": "1"})

    site.answer = answer
    await call(project, f'url: "{site.url}", retry: {{attempts: 2, backoff: 0}}')
    assert times[1] - times[0] > 0.9


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (" 8 ", 8),
        ("0.5", 0.5),
        ("9" * 400, 3600),
        ("Wed, 21 Oct 2015 07:28:30 GMT", 30),
        ("Wed Oct 21 07:28:30 2015", 30),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 0),
        ("Wed, 21 Oct 2099 07:00:00 GMT", 3600),
        *((odd, None) for odd in ("", "-1", "nan", "soon", "²")),
    ],
)
def test_retry_after_is_seconds_or_a_date(given, seconds):
    assert retry_after({"retry-after": given, "date": "Wed, 21 Oct 2015 07:28:00 GMT"}) == seconds


async def test_long_and_many_reply_headers_are_read(project, site):
    headers = {"content-security-policy": "x" * 60_000} | {f"x-{number}": "1" for number in range(200)}
    site.answer = lambda request: web.Response(headers=headers)
    run = await call(project, f'method: POST, url: "{site.url}"')
    assert run.output["headers"].items() >= headers.items()


def parts_of(arrival):
    """As a parser that shares nothing with Headrace reads them."""
    head = f"Content-Type: {arrival.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_payload(decode=True),
        )
        + ((part.get_content_type(),) if "content-type" in part else ())
        for part in BytesParser(policy=HTTP).parsebytes(head + arrival.body).iter_parts()
    ]


@pytest.mark.parametrize("content_type", ["multipart/form-data", "{{input.headers['content-type']}}"])
async def test_an_upload_is_forwarded_as_the_webhook_gave_it(project, site, content_type):
    headers = json.dumps({"Content-Type": content_type})
    settings = f'method: POST, url: "{site.url}", headers: {headers}, body: "{{{{input.body}}}}"'
    await project.open(requesting(settings).replace("type: trigger", "type: webhookTrigger"))
    scan = bytes(range(256)) + b"\r\n--"
    files = [("scan", ("Grüße.png", scan, "image/png")), ("scan", ("empty.txt", b"", "text/plain"))]
    await project.http.post("/webhook/start", data={"price": "1.10"}, files=files)
    assert parts_of(site.received[0]) == [
        ("price", None, b"1.10"),
        ("scan", "Grüße.png", scan, "image/png"),
        ("scan", "empty.txt", b"", "text/plain"),
    ]


async def test_a_multipart_form_takes_any_value_and_a_retry_sends_the_same_bytes(project, site):
    site.answer = lambda request: web.Response(status=429)
    settings = f'method: POST, url: "{site.url}", headers: {{Content-Type: Multipart/Form-Data}}, body: "{{{{input}}}}"'
    form = {
        "n": [1, True],
        "no": None,
        "o": {"a": 1},
        "raw": b"\xff",
        "f": {"filename": 'a"\r\n.csv', "data": "é"},
    }
    await call(project, settings + ", retry: {attempts: 2, backoff: 0}", form)
    assert site.received[0].body == site.received[1].body
    assert parts_of(site.received[0]) == [
        ("n", None, b"1"),
        ("n", None, b"true"),
        ("o", None, b'{"a":1}', "application/json"),
        ("raw", "raw", b"\xff", "application/octet-stream"),
        ("f", "a%22%0D%0A.csv", "é".encode(), "text/csv"),
    ]
    assert "names with their values" in (await call(project, settings, "text")).error["message"]


@pytest.mark.parametrize(
    ("content_type", "body", "input", "sent"),
    [
        (
            "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            "{{input}}",
            b"PK\xff<",
            b"PK\xff<",
        ),
        ("image/png", "{{input}}", {"filename": "a", "mediaType": "image/png", "data": b"\xff"}, b"\xff"),
        ("application/xml", "{{input}}", "<a>&amp;</a>", b"<a>&amp;</a>"),
        ("application/xml", "<a>{{input}} ${secret.KEY}</a>", "<b>", b"<a>&lt;b&gt; a+b&amp;c=</a>"),
        ("application/json", "{{input}}", '{"signed":  1.10}', b'{"signed":  1.10}'),
        ("application/json", "{{input}}", 'say "hi"', b'"say \\"hi\\""'),
        ("application/x-ndjson", "{{input}}", [{"a": 1}, {"b": 2}], b'{"a":1}\n{"b":2}\n'),
        ("application/x-ndjson", '{"a": 1}\n{"b": "{{input}}"}\n', "\n", b'{"a":1}\n{"b":"\\n"}\n'),
        ("text/plain; charset=iso-8859-1", "{{input}}", "Grüße", "Grüße".encode("latin-1")),
        ("application/x-www-form-urlencoded", "{{input}}", {"a": [True, 1], "b": None}, b"a=true&a=1"),
        ("application/x-www-form-urlencoded", "key=${secret.KEY}", None, b"key=a%2Bb%26c%3D"),
    ],
)
async def test_a_body_is_written_as_its_type_says(
    project, site, monkeypatch, content_type, body, input, sent
):
    monkeypatch.setenv("KEY", "a+b&c=")
    headers = f'{{Content-Type: "{content_type}", Content-Length: 1}}'
    await call(
        project, f'method: PUT, url: "{site.url}", headers: {headers}, body: {json.dumps(body)}', input
    )
    assert site.received[0].body == sent


async def test_secrets_arrive_whole_and_even_a_short_one_is_not_in_the_trace(project, site, monkeypatch):
    monkeypatch.setenv("PIN", "x+7&q")
    monkeypatch.setenv("FROM_FILE", "a-key-from-a-file\n")
    headers = '{X-Key: "${secret.FROM_FILE}", X-Absent: "{{input}}", Accept: [a/b, c/d]}'
    run = await call(project, f'method: POST, url: "{site.url}?pin=${{secret.PIN}}", headers: {headers}')
    [arrival] = site.received
    assert (arrival.query["pin"], arrival.headers["x-key"]) == ("x+7&q", "a-key-from-a-file")
    assert arrival.headers["accept"] == "a/b, c/d"
    assert "x-absent" not in arrival.headers and "content-type" not in arrival.headers
    assert "?pin=[redacted]" in (await project.api("GET", f"/runs/{run.id}")).text


async def test_a_redirect_takes_no_secret_in_a_body_to_another_host(project, site, monkeypatch):
    monkeypatch.setenv("KEY", "the client's secret")
    async with Site() as other:
        project.settings(f'network: {{allow: ["{other.address}"]}}')
        redirect_once(site, 307, other.url)
        run = await call(project, f'method: POST, url: "{site.url}", body: {{key: "${{secret.KEY}}"}}')
    assert (run.status, run.error["code"], other.received) == ("failed", "address_refused", [])


async def test_plain_text_stays_text_in_both_directions(project, site):
    site.answer = lambda request: web.Response(text=site.received[-1].body.decode())
    settings = f'method: POST, url: "{site.url}", body: "{{{{input.body}}}}", into: answer'
    agent = await project.open(requesting(settings).replace("type: trigger", "type: webhookTrigger"))
    reply = await project.http.post("/webhook/start", content="1.10", headers={"content-type": "text/plain"})
    output = (await agent.result(reply.json()["runId"])).output
    assert (output["body"], output["answer"]["body"]) == ("1.10", "1.10")
