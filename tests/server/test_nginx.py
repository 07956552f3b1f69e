"""The server behind a real nginx."""

import asyncio
import re
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.ports import free_port
from tests.processes import until

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
DOCS = (Path(__file__).parents[2] / "docs/deployment.md").read_text("utf-8")
DOCUMENTED = re.search(r"```nginx\n(.*?)```", DOCS, re.S)[1]
BARE = "location /agents/ { proxy_pass http://127.0.0.1:3010/; }"
FLOW = """
    nodes:
      - {type: webhookTrigger, name: later, responseMode: immediate}
      - {type: webhookResponse, name: reply, body: done, headers: {Set-Cookie: [a=1, b=2]}}
    edges: [{source: later, target: reply}]
"""


@pytest.fixture
async def behind_nginx(project, tmp_path):
    """Takes a `location` block and the server's settings, and returns a client of nginx."""
    port = free_port()
    processes = []

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    async def start(location, settings):
        project.settings(f"server: {{{settings}}}".replace("PORT", str(port)))
        await project.open(FLOW)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (tmp_path / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{ listen 127.0.0.1:{port}; {location.replace("3010", str(project.port))} }}
            }}
        """)
        processes.append(await asyncio.create_subprocess_exec(NGINX, "-p", tmp_path, "-c", "nginx.conf"))
        await until(is_up)
        return client

    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}/agents", trust_env=False) as client:
        yield start
    for process in processes:
        process.terminate()
        await process.wait()


@pytest.mark.parametrize(
    ("location", "settings"),
    [(DOCUMENTED, ""), (BARE, "publicUrl: 'http://127.0.0.1:PORT/agents'")],
    ids=["documented", "bare"],
)
async def test_results_are_found_under_a_sub_path_and_callers_are_public(behind_nginx, location, settings):
    client = await behind_nginx(location, "publicCallers: {totalRequestsPerMinute: 1}, " + settings)
    result = await client.get((await client.post("/webhook/later")).json()["resultUrl"])
    assert (result.text, result.headers.get_list("set-cookie")) == ("done", ["a=1", "b=2"])
    assert (await client.post("/webhook/later")).status_code == 429
    assert (await client.get("/metrics")).status_code == 401


async def test_a_caller_cannot_choose_its_address_and_hears_a_refusal_of_a_large_body(behind_nginx):
    client = await behind_nginx(DOCUMENTED, "publicCallers: {requestsPerMinute: 2}")
    refused = await client.post("/webhook/later", content=bytes(15_000_000))
    assert (refused.status_code, refused.json()["code"]) == (413, "too_large")
    answers = [
        await client.post("/webhook/later", headers={"x-forwarded-for": f"192.0.2.{n}"}) for n in (1, 2)
    ]
    assert [answer.status_code for answer in answers] == [202, 429]
