import asyncio
import json

import pytest
from aiohttp import web

from headrace import limits
from headrace.errors import HeadraceError
from headrace.network.policy import Policy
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
    given = {"text": 'a "b"\n\\ &c=/', "list": [1, "2"]}
    agent = await project.open(
        requesting(
            f'method: post, url: "{site.url}/{{{{input.text}}}}", query: {{q: "{{{{input.text}}}}", n: [1, true]}}, '
            'body: {text: "{{input.text}}", list: "{{input.list}}"}'
        )
    )
    run = await agent.invoke("start", given)
    [arrival] = site.received
    assert (json.loads(arrival.body), arrival.headers["content-type"]) == (given, "application/json")
    assert (arrival.query["q"], arrival.query.getall("n")) == (given["text"], ["1", "true"])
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
    site.answer = lambda request: web.Response(status=503 if len(site.received) < 3 else 200)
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
    policy = Policy(["127.0.0.0/8:8080", "[::1]"])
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
