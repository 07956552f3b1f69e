import asyncio
import json
from xml.etree import ElementTree

import pytest

from tests.processes import until

TWO_CASES = """
    name: Greetings
    threshold: 0.6
    cases:
      - {name: "Echo \\e[31m<b>", send: Hi, expect: {contains: Hi}}
      - {send: Bye, expect: {contains: farewell}}
"""


@pytest.mark.slow
async def test_the_command_compares_models_and_fails_below_the_threshold(shop, project, mock):
    shop.write(TWO_CASES)
    mock.answer = lambda request: "Hi, farewell" if request.body["model"] == "good" else "Hi"
    ran = await project.command(
        "eval", "--model", "mock:good", "--model", "mock:bad", "--repeat", "2", "--junit", "r.xml"
    )
    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert ran.code == 1 and "\x1b" not in ran.out
    assert {
        "FAIL Bye [mock:bad] evals/a.yaml:5",
        'the response lacks "farewell": "Hi" (2 times)',
        "Bye 2/2 0/2",
        "Cases that always passed 100% 50%",
        "Cost unknown unknown",
        "Failed: below the threshold of 60% (mock:bad).",
    } <= set(lines)
    suites = ElementTree.parse(project.root / "r.xml").getroot()
    assert [(each.get("name"), each.get("failures")) for each in suites] == [
        ("a [mock:good]", "0"),
        ("a [mock:bad]", "2"),
    ]

    ran = await project.command("eval", "a", "--model", "mock:good", "--json")
    assert ran.code == 0 and json.loads(ran.out)["evaluations"][0]["variants"][0]["passRate"] == 1
    assert not (project.root / ".headrace/headrace.db").exists()


@pytest.mark.slow
async def test_the_command_reads_conversations_beside_a_server_and_check_reads_the_files(shop, project):
    await (await project.open()).invoke("chat", {"message": "refund 1"})
    shop.write("cases: [{conversations: {same: calls}}]")
    assert (await project.command("eval", "evals/a.yaml", "--version", "deployed")).code == 0
    shop.write("cases: [{sned: Hi}]")
    checked = await project.command("check")
    assert checked.code == 1 and 'evals/a.yaml:1: unknown field "sned"' in checked.out


async def test_the_api_lists_and_runs(shop, project):
    shop.write(TWO_CASES)
    project.write("evals/broken.yaml", "cases: 1")
    await project.open()
    good, broken = (await project.api("GET", "/evals")).json()["items"]
    assert (good["name"], good["cases"], good["problems"], len(broken["problems"])) == ("Greetings", 2, [], 1)
    assert (await project.api("POST", "/evals/a/run")).json()["variants"][0]["passRate"] == 0.5
    assert (await project.api("POST", "/evals/a/run", {"case": "echo"})).json()["passed"]
    refused = [("broken", {}), ("..%5Ca", {}), ("a", {"repeat": 0})]
    assert [(await project.api("POST", f"/evals/{id}/run", body)).status_code for id, body in refused] == [
        400,
        404,
        422,
    ]


async def test_it_runs_once_at_a_time_and_hanging_up_stops_it(shop, project, mock):
    shop.write("{concurrency: 1, cases: [{send: a}, {send: b}]}")
    agent = await project.open()
    abandoned = asyncio.Event()

    async def hang(request):
        try:
            await asyncio.Event().wait()
        finally:
            abandoned.set()

    mock.answer = hang
    headers = {"authorization": f"Bearer {agent.asgi.token}", "accept": "text/event-stream"}
    async with project.http.stream("POST", "/api/evals/a/run", headers=headers):
        await until(lambda: mock.requests)
        assert (await project.api("POST", "/evals/a/run")).status_code == 409
    await abandoned.wait()
    mock.answer = lambda request: "ok"
    while (streamed := await project.http.post("/api/evals/a/run", headers=headers)).status_code == 409:
        await asyncio.sleep(0.01)
    events = [json.loads(line[6:]) for line in streamed.text.splitlines() if line.startswith("data: ")]
    assert [event.get("done", event["type"]) for event in events] == [0, 1, 2, "done"]
    assert len(mock.requests) == 3
