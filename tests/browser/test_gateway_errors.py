"""An error that does not prove that nothing happened leaves an MCP call or a browser's submission uncertain."""

import json

import pytest
from aiohttp import web

from tests.browser.pages import click, drive, posts, serve, task
from tests.mcp.test_mcp import RETRYING, open_with, refund, speak_by_hand, times_called


@pytest.mark.parametrize(
    ("status", "headers", "outcome", "calls"),
    [
        (500, {}, "uncertain", 1),
        (503, {}, "uncertain", 1),
        (524, {}, "uncertain", 1),
        (503, {"retry-after": "0"}, "failed", 2),
        (429, {}, "failed", 2),
    ],
)
async def test_an_http_error_from_an_mcp_server(project, site, status, headers, outcome, calls):
    speak_by_hand(site, call=lambda _: web.Response(status=status, headers=headers))
    run = await refund(await open_with(project, {"url": site.url}, RETRYING))
    assert (run.status, times_called(site)) == (outcome, calls)


@pytest.mark.parametrize(
    ("code", "outcome", "calls"), [(-32603, "uncertain", 1), (-32001, "uncertain", 1), (-32602, "failed", 2)]
)
async def test_a_protocol_error_from_an_mcp_server(project, site, code, outcome, calls):
    def call(_):
        id = json.loads(site.received[-1].body)["id"]
        return web.json_response({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "No."}})

    speak_by_hand(site, call=call)
    run = await refund(await open_with(project, {"url": site.url}, RETRYING))
    assert (run.status, times_called(site)) == (outcome, calls)


FORM = "<form method=post><button>Pay</button></form>"
SCRIPT = "<button onclick=\"fetch('/', {method: 'POST'})\">Pay</button>"


@pytest.mark.parametrize(
    ("page", "status", "outcome", "sent"),
    [(FORM, 502, "uncertain", 1), (SCRIPT, 500, "uncertain", 1), (SCRIPT, 422, "completed", 2)],
    ids=["form", "script", "refused"],
)
async def test_a_model_cannot_submit_again_after_a_server_error(
    project, mock, site, page, status, outcome, sent
):
    serve(
        site,
        {"/": page, "POST /": lambda _: web.Response(status=status, text=page, content_type="text/html")},
    )
    drive(mock, click('"Pay"'), click('"Pay"'))
    run = await (await project.open(task(site.url))).invoke("start")
    assert (run.status, len(posts(site))) == (outcome, sent)
