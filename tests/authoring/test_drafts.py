"""Drafts, test runs, deploys and the overview, through the API."""

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.processes import until

CHAT = """\
nodes:
  - {type: webhookTrigger, name: hook, path: chat}
  - {type: aiAgent, name: agent, prompt: "{{hook.body.question}}"}
  - {type: simpleMemory, name: memo, sessionId: "{{hook.body.user.id}}"}
edges:
  - {source: hook, target: agent}
  - {source: memo, target: agent, type: memory}
"""
CALLER = """\
nodes:
  - {type: trigger, name: begin}
  - {type: runFlow, name: call, flow: callee}
  - {type: jumpToNode, name: jump, targetNodeId: callee/bye}
edges: [{source: begin, target: call}, {source: call, target: jump}]
"""
CALLEE = "nodes: [{type: trigger, name: called}, {type: say, name: bye, text: Bye}]\n"


async def change(project, id, *edits, **more):
    seen = (await project.api("GET", f"/flows/{id}")).json()["text"]
    return await project.api("PATCH", f"/flows/{id}", {"seen": seen, "edits": edits, **more})


async def release(project, *ids):
    pending = (await project.api("GET", "/release")).json()["items"]
    return await project.api(
        "POST", "/release", {"flows": {p["id"]: p["revision"] for p in pending if p["id"] in ids}}
    )


async def test_a_test_run_uses_the_draft_and_stays_out_of_real_histories(project, mock):
    await project.open(CHAT)
    body = {"question": "real", "user": {"id": 9007199254740993123}}
    await project.http.post("/webhook/chat", json=body)
    flow = (
        await change(project, "main", {"op": "set", "node": "agent", "values": {"systemPrompt": "Draft"}})
    ).json()
    assert (flow["triggers"][0]["fields"], flow["triggers"][0]["idFields"]) == (
        [["question"]],
        [["user", "id"]],
    )
    await project.crash()

    run = (
        await project.api(
            "POST", "/flows/main/runs", {"trigger": "hook", "input": body | {"question": "test"}}
        )
    ).json()
    assert (mock.requests[-1].system, len(mock.requests[-1].messages)) == ("Draft", 1)
    await project.http.post("/webhook/chat", json=body)
    assert mock.requests[-1].system == ""
    assert "test" not in str(mock.requests[-1].messages)

    asked = {"node": "memo", "runId": run["id"]}
    preview = await project.api("POST", "/flows/main/preview", asked | {"template": "{{input.user.id}}"})
    assert preview.json() == {"value": "9007199254740993123"}
    paths = (await project.api("POST", "/flows/main/preview", asked)).json()["items"]
    assert {"path": "hook.body.question", "value": "test"} in paths
    assert "~test" not in (await project.api("POST", f"/runs/{run['id']}/scenario")).json()["yaml"]
    periods = (await project.api("GET", "/overview")).json()["items"]
    assert (sum(each["runs"] for each in periods), sum(each["tokens"] for each in periods)) == (2, 30)


async def test_flows_that_refer_to_each_other_are_tried_renamed_and_deployed_together(project):
    await project.open()
    for name, text in (
        ("caller", CALLER),
        ("callee", CALLEE),
        ("unfinished", "nodes: [{type: say, name: x}]"),
    ):
        await project.api("POST", "/flows", {"name": name, "text": text})
    renamed = await change(project, "callee", {"op": "rename", "node": "bye", "to": "farewell"})
    assert renamed.json()["alsoChanged"] == ["caller"]
    assert (await project.api("POST", "/flows/caller/runs", {"trigger": "begin"})).json()["response"] == "Bye"

    assert (await release(project, "caller")).status_code == 400
    assert not (project.root / "flows").exists()
    assert (await project.api("GET", "/release", around="caller")).json()["chosen"] == ["callee", "caller"]
    assert (await release(project, "caller", "callee")).json()["flows"] == ["callee", "caller"]
    assert "depend on it" in (await project.api("DELETE", "/flows/callee")).json()["error"]
    await project.api("DELETE", "/flows/caller")
    assert list(project.agent.engine.graph.flows) == ["callee"]


async def test_a_deploy_never_overwrites_what_its_author_has_not_seen(project):
    await project.open(CHAT)
    await change(project, "main", text=f"# mine\n{CHAT}")
    project.flow(theirs := f"# theirs\n{CHAT}")
    assert (await release(project, "main")).status_code == 409
    assert (await project.api("POST", "/release", {"flows": {"main": "stale"}})).status_code == 409
    assert (project.root / "flows/main.yaml").read_text() == theirs


async def test_a_flows_name_cannot_lead_out_of_the_folder_or_onto_another_file(project):
    await project.open(CHAT)
    names = ("../../headrace", "MAIN", "main~test", "שלום עולם")
    files = [(await project.api("POST", "/flows", {"name": name})).json()["file"] for name in names]
    assert files == [f"flows/{stem}.yaml" for stem in ("headrace", "main-2", "main-test", "שלום-עולם")]


async def test_every_starter_opens_as_drafts(project):
    await project.open()
    for starter in (await project.api("GET", "/starters")).json()["items"]:
        for id in (await project.api("POST", f"/starters/{starter['id']}")).json()["flows"]:
            flow = (await project.api("GET", f"/flows/{id}")).json()
            assert flow["status"] == "draft" and flow["nodes"]
    assert (await release(project, "support", "refund")).json()["flows"] == ["refund", "support"]


async def test_the_page_is_served_under_a_prefix_with_a_strict_policy(project):
    host = Starlette(routes=[Mount("/agents/one", (await project.open(CHAT)).asgi)])
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(host), base_url="http://localhost"
    ) as client:
        page = await client.get("/agents/one", follow_redirects=True)
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        script = page.url.join(page.text.partition(' src="')[2].partition('"')[0])
        assert script.path.startswith("/agents/one/assets/")
        assert (await client.get(script)).headers["content-type"].startswith("text/javascript")
        assert (await client.get("/agents/one/assets/%2e%2e/index.html")).status_code == 404


@pytest.mark.parametrize(
    "text",
    [
        "",
        "- a list",
        "nodes: 5\nedges: text\nlayout: [1]",
        "nodes: [1, null, {name: a}, {type: say}, {type: [x], name: 7}, {type: say, name: a, retry: 5}]\n"
        "edges: [x, {}, {source: a, target: gone, type: 3, port: [p]}]\nlayout: {a: [1], 7: [x, y]}",
        "nodes: [{type: function, name: f, outputs: many}, {type: jumpToNode, name: j, targetNodeId: f}]",
    ],
)
async def test_a_broken_flow_is_still_saved_drawn_and_previewed(project, text):
    await project.open(CHAT)
    flow = (await change(project, "main", text=text)).json()
    assert flow["text"] == text and bool(flow["problems"]) == bool(text)
    assert (await project.api("POST", "/flows/main/preview", {"node": "a"})).status_code == 200
    assert (await project.api("POST", "/flows/main/runs", {"trigger": "a"})).status_code in (400, 404)
    assert (await change(project, "main", {"op": "move", "places": {"a": [1, 2]}})).status_code in (200, 400)


async def test_a_drafts_actions_are_real_and_count_against_the_live_guard(project, mosquitto):
    project.settings(mosquitto.settings)
    agent = await project.open("""
        nodes:
          - {type: trigger, name: ask}
          - {type: guard, name: limits, maxChange: 10, per: 1h, initial: 0}
          - {type: mqttOut, name: valve, topic: valve, payload: "{{limits.value}}"}
        edges: [{source: ask, target: limits}, {source: limits, target: valve}]
    """)
    plant = await mosquitto.client("valve")
    await project.api("POST", "/flows/main/runs", {"trigger": "ask", "input": 10})
    assert await until(lambda: plant.values) == [10]
    assert "too fast" in (await agent.invoke("ask", -10)).output["reason"]


async def test_a_rename_is_followed_in_other_flows_and_taken_back_there(project):
    reader = 'nodes: [{type: trigger, name: on}, {type: say, name: s, text: "{{bye.response}}"}]\n'
    for name, text in (("caller", CALLER), ("callee", CALLEE), ("reader", reader)):
        project.flow(text, name)
    await project.open()
    clash = await change(project, "callee", {"op": "rename", "node": "bye", "to": "s"})
    assert 'flows/reader.yaml reads "bye"' in clash.json()["error"]
    assert (await project.api("GET", "/release")).json()["items"] == []

    renamed = await change(project, "callee", {"op": "rename", "node": "bye", "to": "farewell"})
    assert renamed.json()["alsoChanged"] == ["caller", "reader"]
    assert (await project.api("GET", "/flows/reader")).json()["text"] == reader.replace("bye", "farewell")
    await change(project, "callee", text=CALLEE, renamed=[["farewell", "bye"]])
    assert (await project.api("GET", "/release")).json()["items"] == []


async def test_a_rename_that_another_flow_cannot_follow_changes_nothing(project):
    project.flow(CALLEE, "callee")
    await project.open(
        "nodes: [{type: jumpToNode, name: j, targetNodeId: &x bye}, {type: say, name: s, text: *x}]"
    )
    refused = await change(project, "callee", {"op": "rename", "node": "bye", "to": "farewell"})
    assert "flows/main.yaml" in refused.json()["error"]
    assert (await project.api("GET", "/release")).json()["items"] == []


async def test_a_file_that_cannot_be_read_is_shown_as_such_and_never_replaced(project):
    await project.open(CHAT)
    file = project.root / "flows/main.yaml"
    file.write_bytes(latin := f"# Zoë's work\n{CHAT}".encode("latin-1"))
    flow = (await change(project, "main", text=f"# mine\n{CHAT}")).json()
    answers = [await release(project, "main"), await project.api("DELETE", "/flows/main")]
    assert file.read_bytes() == latin
    told = [flow["problems"][0]["message"], *(answer.json()["error"] for answer in answers)]
    assert all("not UTF-8" in message for message in told)


async def test_a_refusal_shows_no_secret(project):
    await project.open(CHAT)
    await project.api("PUT", "/keys/SHOP", {"value": "planted-secret"})
    await change(project, "main", text="nodes: [{type: delay, name: d, duration: planted-secret}]")
    for answer in (
        await release(project, "main"),
        await project.api("POST", "/flows/main/runs", {"trigger": "d"}),
    ):
        assert "[redacted]" in answer.text


async def test_a_draft_calls_a_flow_by_its_file_name(project):
    project.flow(CALLEE, "callee")
    await project.open(CALLER.replace("flow: callee", "flow: callee.yaml"))
    assert (await project.api("POST", "/flows/main/runs", {"trigger": "begin"})).json()["response"] == "Bye"


async def test_a_tool_that_is_not_loaded_yet_stops_a_test_run_before_it_starts(project):
    await project.open(CHAT)
    project.tools("@tool\ndef fresh(): return 1")
    text = "nodes: [{type: trigger, name: a}, {type: tool, name: b, toolName: fresh}]\nedges: [{source: a, target: b}]"
    assert (await change(project, "main", text=text)).json()["problems"] == []
    assert "headrace deploy" in (await project.api("POST", "/flows/main/runs", {"trigger": "a"})).text
    await project.api("POST", "/deploy")
    assert (await project.api("POST", "/flows/main/runs", {"trigger": "a"})).json()["output"] == 1


async def test_an_edit_does_not_import_the_tools_again(project):
    await project.open(CHAT)
    project.tools(f"with open({str(project.root / 'imports')!r}, 'a') as f: f.write('x')\nimport absent")
    seen = (await project.api("GET", "/flows/main")).json()["text"]
    await project.api("PATCH", "/flows/main", {"seen": seen, "text": f"#\n{seen}"})
    await project.api("POST", "/flows/main/preview", {"node": "agent"})
    assert (project.root / "imports").read_text() == "x"


@pytest.mark.parametrize("flow", [None, CHAT])
async def test_a_starter_changes_no_prompt_of_the_flows_that_are_there(project, flow):
    agent = await project.open(flow)
    await project.api("POST", "/starters/support")
    assert bool(agent.engine.graph.playbooks) == (flow is None)
