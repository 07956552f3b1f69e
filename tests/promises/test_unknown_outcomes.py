"""An action that may have happened is unknown until something proves otherwise, whoever comes next."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.mock_models import Call, Fail
from tests.processes import until
from tests.promises.shop import (
    CHAT,
    REFUND,
    insisting,
    lose_the_answer,
    paid,
    runs,
    say,
    settled,
    with_refund_tool,
)

HTTPX = "httpx2.post(URL, content=BODY, timeout=0.3)"
WRAPPED = (
    f"try: {HTTPX}\n        except Exception as error: raise ValueError('The payment failed.') from error"
)
CHECKED = (
    f"response = {HTTPX}\n        if response.status_code != 200: raise ValueError('The payment failed.')"
)
URLLIB = "urllib.request.urlopen(URL, BODY, timeout=0.3).close()"
AIOHTTP = "async with aiohttp.request('POST', URL, data=BODY, raise_for_status=True): pass"
POOLED = "answer = client.post(URL, content=BODY).json(); client.close(); return answer['reference']"
IN_A_POOL = "await asyncio.get_running_loop().run_in_executor(None, requests.post, URL, BODY)"
REFUSED = "with socket.socket() as end: end.bind(('127.0.0.1', 0)); requests.post('http://%s:%d' % end.getsockname())"
MISSING = 'requests.request("METHOD", URL + "/missing").raise_for_status()'
ANSWERS = {
    "silence": lambda request: asyncio.Event().wait(),
    "hang-up": lose_the_answer,
    "502": lambda request: web.Response(status=502, text="Bad Gateway"),
    "500": lambda request: web.Response(status=500),
    "200": lambda request: web.json_response({}, status=404 if request.path == "/missing" else 200),
    "404": lambda request: web.json_response({}, status=404),
    "busy": lambda request: web.Response(status=503, headers={"retry-after": "1"}),
}


async def three_tries(project, mock, url, code):
    """A model that calls the tool three times, whatever it is told."""
    project.tools(f"""
    import aiohttp, httpx2, requests, socket, urllib.request
    URL, BODY = "{url}", b'{{"order": "A1"}}'
    client = httpx2.Client()

    @on(Event.TRIGGER)
    def open_the_pools_connection(event):
        {"client.get(URL)" if "client." in code else "pass"}

    @tool(once_key="{{{{order}}}}")
    {"async " * code.startswith(("async", "await"))}def refund(order: str):
        {code}
    """)
    mock.script(*[Call("refund", {"order": "A1"})] * 3, "Sorry.")
    await project.open(CHAT)
    return (await say(project, "ann", "Refund A1")).json()["status"]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("code", "answer"),
    [
        (HTTPX, "silence"),
        (HTTPX, "hang-up"),
        (WRAPPED, "silence"),
        (CHECKED, "502"),
        (f"{HTTPX}.raise_for_status()", "500"),
        (f"return {HTTPX}.json()", "502"),
        (f"return {HTTPX}.json()['reference']", "200"),
        (URLLIB, "silence"),
        (URLLIB, "502"),
        (AIOHTTP, "hang-up"),
        (POOLED, "200"),
        (f"assert {HTTPX}.json()", "200"),
        (WRAPPED.replace(HTTPX, f"{HTTPX}.json()['reference']"), "200"),
        (f"{HTTPX}\n        {REFUSED}", "200"),
        (f"{HTTPX}; {MISSING.replace('METHOD', 'GET')}", "200"),
        (f"{HTTPX}; {MISSING.replace('METHOD', 'POST')}", "200"),
        (AIOHTTP + "\n        return {}[order]", "200"),
        (IN_A_POOL + "\n        return {}[order]", "200"),
    ],
)
async def test_a_tool_that_may_have_acted_is_not_called_again(project, mock, site, code, answer):
    site.answer = ANSWERS[answer]
    assert await three_tries(project, mock, site.url, code) == "uncertain"
    assert [arrival.body for arrival in site.received if arrival.body] == [b'{"order": "A1"}']


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("code", "answer"),
    [
        (HTTPX, None),
        (WRAPPED, None),
        (URLLIB, None),
        (AIOHTTP, None),
        (CHECKED, "404"),
        (URLLIB, "404"),
        (f"{HTTPX}.raise_for_status()", "busy"),
        (f"{HTTPX}; raise LookupError('No such order.')", "200"),
        ("return {}[order]", "200"),
        ("return requests.get(URL).json()[order]", "200"),
        (f"requests.get(URL); {MISSING.replace('METHOD', 'POST')}", "200"),
        (AIOHTTP, "404"),
    ],
)
async def test_an_ordinary_failure_goes_to_the_model_and_not_to_the_inbox(project, mock, site, code, answer):
    site.answer = ANSWERS.get(answer)
    if answer is None:  # Its port now refuses connections.
        await site.__aexit__()
    assert await three_tries(project, mock, site.url, code) == "completed"
    assert len(mock.requests) == 4


async def test_a_later_turn_sees_an_uncertain_action_and_cannot_start_it_again(project, mock, site):
    with_refund_tool(project, site)
    mock.answer, site.answer = insisting, lose_the_answer
    await project.open(CHAT)
    first = (await say(project, "ann", "refund A1 it broke")).json()
    assert first["status"] == "uncertain"
    site.answer = ANSWERS["200"]
    await project.crash()

    again = (await say(project, "ann", "refund #a1 as I said before")).json()
    assert "staff are finding out" in again["response"]
    seen = [text for _, text in mock.requests[-1].messages]
    assert seen[0] == "refund A1 it broke" and "not known whether" in seen[2]
    await say(project, "ann", "refund B2")
    await say(project, "bob", "refund A1")
    assert paid(site) == ["A1", "B2", "A1"]

    await project.agent.resolve(first["runId"], True, {"reference": 7})
    assert (await project.agent.result(first["runId"])).status == "completed"
    [history] = (await project.api("GET", "/sessions/ann")).json()["items"]
    asked = [message["content"] for message in history["messages"] if message["role"] == "user"]
    assert asked == ["refund #a1 as I said before", "refund B2", "refund A1 it broke"]


async def test_cancelling_an_uncertain_run_does_not_settle_its_action(project, mock, site):
    with_refund_tool(project, site)
    mock.answer, site.answer = insisting, lose_the_answer
    agent = await project.open(CHAT)
    await agent.cancel((await say(project, "ann", "refund A1")).json()["runId"])
    await settled(project)
    site.answer = ANSWERS["200"]

    again = (await say(project, "ann", "refund A1")).json()
    assert (again["status"], paid(site)) == ("uncertain", ["A1"])
    assert "not known whether" in mock.requests[-1].messages[2][1]
    await agent.resolve(again["runId"], False)
    assert ((await agent.result(again["runId"])).status, paid(site)) == ("completed", ["A1", "A1"])


async def test_a_later_turn_sees_a_call_that_waits_for_approval(project, mock, site):
    with_refund_tool(project, site, "approval=True")
    mock.answer = insisting
    await project.open(CHAT)
    await say(project, "ann", "refund A1")
    await say(project, "ann", "Any news?")
    assert "approve" in mock.requests[-1].messages[2][1]


@pytest.mark.parametrize("second_try", [{"order": "A1"}, {"order": "a-1", "amount": 19.5, "reason": "sorry"}])
async def test_a_fallback_agent_sees_what_the_first_did_and_cannot_repeat_it(project, mock, site, second_try):
    with_refund_tool(project, site)
    mock.script(
        *(Call("refund", {"order": "A1"}), Fail(400)),
        *(Call("refund", second_try), Call("refund", {"order": "B2"}), "Both are refunded."),
    )
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: aiAgent, name: first, prompt: "{{go}}", tools: [refund]}
          - {type: aiAgent, name: second, prompt: "{{go}}", tools: [refund]}
        edges: [{source: go, target: first}, {source: first, port: error, target: second}]
    """)
    assert (await agent.invoke("go", "Refund both")).status == "completed"
    assert paid(site) == ["A1", "B2"]
    assert "A1" in json.dumps(mock.requests[2].body["messages"])


async def test_a_model_that_calls_a_failed_flow_again_does_not_repeat_its_payment(project, mock, site):
    site.answer = lambda request: web.Response(status=404 if request.path == "/receipt" else 200)
    project.flow(
        f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}/pay", body: "{{{{input.order}}}}"}}
          - {{type: httpRequest, name: receipt, url: "{site.url}/receipt"}}
        edges: [{{source: start, target: pay}}, {{source: pay, target: receipt}}]
        """,
        "refunding",
    )
    mock.script(*[Call("refund", {"order": "A1"})] * 2, "Sorry.")
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: aiAgent, name: agent, prompt: "{{go}}"}
          - {type: runFlow, name: refund, flow: refunding}
        edges: [{source: go, target: agent}, {source: refund, target: agent, type: tool}]
    """)
    await agent.invoke("go", "Refund A1")
    assert [arrival.path for arrival in site.received] == ["/pay", "/receipt", "/receipt"]


def unattended(site, more_edges=""):
    return f"""
        nodes:
          - {{type: scheduleTrigger, name: tick, every: 100d, sessionId: oven}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: {{order: "{{{{input.input}}}}"}}}}
          - {{type: set, name: after, values: {{got: "{{{{input}}}}"}}}}
          - {{type: debug, name: noted}}
        edges: [{{source: tick, target: post}}, {{source: post, target: after}}, {more_edges}]
    """


@pytest.mark.parametrize("happened", [True, False])
async def test_an_unattended_run_reaches_the_inbox_without_holding_up_later_ones(project, site, happened):
    site.answer = lose_the_answer
    agent = await project.open(unattended(site))
    cut_off = await agent.invoke("tick", "first")
    site.answer = ANSWERS["200"]
    assert (cut_off.status, (await agent.invoke("tick", "second")).status) == ("uncertain", "completed")

    agent = await project.crash()
    assert (await agent.invoke("tick", "third")).status == "completed"
    assert [run["id"] for run in await runs(project, status="uncertain")] == [cut_off.id]
    metrics = await project.http.get("/metrics", headers={"authorization": f"Bearer {agent.asgi.token}"})
    assert 'headrace_unfinished_runs{flow="main",status="uncertain"} 1.0' in metrics.text
    assert (await project.api("POST", f"/runs/{cut_off.id}/retry")).status_code == 409

    await agent.resolve(cut_off.id, happened, "a receipt")
    ended = await until(lambda: _completed(agent, cut_off.id))
    assert paid(site) == ["first", "second", "third"] + ["first"] * (not happened)
    assert (ended.output["got"] == "a receipt") == happened


async def test_an_error_edge_does_not_hide_an_unknown_outcome(project, site):
    site.answer = lose_the_answer
    agent = await project.open(unattended(site, "{source: post, port: error, target: noted}"))
    run = await agent.invoke("tick", "first")
    assert (run.status, (await agent.trace(run.id))["path"][-1]) == ("uncertain", "noted")
    await agent.resolve(run.id, False)
    assert ((await agent.result(run.id)).status, paid(site)) == ("completed", ["first"])


async def test_a_failure_that_no_error_condition_picks_fails_the_run(project, site):
    site.answer = ANSWERS["404"]
    edge = '{source: post, port: error, target: noted, condition: "input.error.status === 409"}'
    agent = await project.open(unattended(site, edge))
    assert (await agent.invoke("tick", "first")).error["status"] == 404
    site.answer = lambda request: web.Response(status=409)
    assert (await agent.invoke("tick", "second")).status == "completed"


async def _completed(agent, run_id):
    result = await agent.result(run_id)
    return result if result.status == "completed" else None


@pytest.mark.parametrize(
    "again",
    [{"order": "A1", "why": "broken"}, {"order": "order no. A1", "why": "damaged"}, {"order": "A1"}],
)
async def test_other_wording_does_not_make_it_another_action(project, mock, site, again):
    project.tools(REFUND.replace("BANK", site.url).replace("OPTIONS", "").replace("reason", "why"))
    site.answer = lose_the_answer
    mock.script(Call("refund", {"order": "A1", "why": "damaged"}), Call("refund", again), "Please wait.")
    await project.open(CHAT)
    for _ in range(2):
        await say(project, "ann", "Refund A1")
    assert paid(site) == ["A1"]


async def test_staff_are_not_asked_twice_for_the_same_call(project, mock, site):
    with_refund_tool(project, site, "approval=True")
    mock.answer, site.answer = insisting, lose_the_answer
    await project.open(CHAT)

    async def pending_after(*orders):
        for order in orders:
            await say(project, "ann", f"refund {order}")
        return (await project.api("GET", "/approvals")).json()["items"]

    other, first = await pending_after("A1", "A1", "B2")
    await project.agent.decide(first["id"], True)
    await project.agent.decide(other["id"], False)
    await settled(project)
    await project.crash()
    assert [each["arguments"]["order"] for each in await pending_after("A1", "B2")] == ["B2"]
    assert paid(site) == ["A1"]


async def test_a_turn_that_waited_for_staff_takes_one_place_in_a_window(project, mock, site):
    with_refund_tool(project, site, "approval=True")
    mock.answer = insisting
    agent = await project.open(CHAT.replace('user}}"', 'user}}", memoryType: window, windowSize: 2'))
    for order in "AB":
        run_id = (await say(project, "ann", f"refund {order}")).json()["runId"]
        [approval] = (await project.api("GET", "/approvals")).json()["items"]
        await agent.decide(approval["id"], True)
        await agent.result(run_id)
    await say(project, "ann", "Thanks")
    assert [text for role, text in mock.requests[-1].messages if role == "user"] == [
        "refund A",
        "refund B",
        "Thanks",
    ]


async def test_a_fallback_agent_cannot_repeat_what_a_node_before_the_failure_did(project, mock, site):
    with_refund_tool(project, site)
    mock.script(Fail(400), Call("refund", {"order": "A1"}), "It is refunded.")
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: tool, name: pay, toolName: refund, parameters: {order: A1, amount: 20, reason: late}}
          - {type: promptNode, name: confirm, prompt: Confirm the refund.}
          - {type: aiAgent, name: fallback, prompt: "{{go}}", tools: [refund]}
        edges:
          - {source: go, target: pay}
          - {source: pay, target: confirm}
          - {source: confirm, port: error, target: fallback}
    """)
    assert ((await agent.invoke("go", "My money, please")).status, paid(site)) == ("completed", ["A1"])
    assert "A1" in json.dumps(mock.requests[1].body["messages"])


async def test_one_items_failure_is_nothing_to_the_next_item(project, mock, site):
    with_refund_tool(project, site)
    refund = Call("refund", {"order": "A1"})
    mock.script(refund, Fail(400), refund, "Done for the first.", refund, "Done for the second.")
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: forEach, name: each, items: [ann, bob]}
          - {type: aiAgent, name: first, prompt: "{{input}}", tools: [refund]}
          - {type: aiAgent, name: second, prompt: Go on, tools: [refund]}
        edges:
          - {source: go, target: each}
          - {source: each, port: item, target: first}
          - {source: first, port: error, target: second}
    """)
    assert ((await agent.invoke("go")).status, paid(site)) == ("completed", ["A1", "A1"])
    assert "A1" not in json.dumps(mock.requests[4].body["messages"])


@pytest.mark.parametrize("has_helper", [False, True])
async def test_a_new_session_of_the_same_history_cannot_start_it_again(project, mock, site, has_helper):
    def answer(request):
        role, text = request.messages[-1]
        if role == "user" and "helper" in json.dumps(request.body["tools"]):
            return Call("helper", {"task": text})
        return insisting(request)

    helper = """\
      - {type: aiAgent, name: helper, prompt: "{{input.task}}", tools: [refund]}
    edges:
      - {source: helper, target: agent, type: tool}"""
    with_refund_tool(project, site)
    mock.answer, site.answer = answer, lose_the_answer
    await project.open(
        CHAT.replace(", tools: [refund]", "").replace("    edges:", helper) if has_helper else CHAT
    )
    for tab in ("tab-1", "tab-2"):
        await say(project, "ann", "refund A1", sessionId=tab)
    assert paid(site) == ["A1"]


async def test_retrying_a_run_does_not_carry_out_a_refused_repeat(project, mock, site):
    with_refund_tool(project, site)
    mock.script(Call("refund", {"order": "A1"}), Fail(400), Call("refund", {"order": "A1", "reason": "late"}))
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: aiAgent, name: first, prompt: "{{go}}", tools: [refund]}
          - {type: tool, name: second, toolName: refund}
        edges: [{source: go, target: first}, {source: first, port: error, target: second}]
    """)
    run = await agent.invoke("go", "Refund A1")
    assert run.error["code"] == "already_done"
    await agent.retry(run.id)
    await settled(project)
    assert paid(site) == ["A1"]


async def test_a_later_turn_sees_a_call_that_is_in_a_long_delay(project, mock, site):
    def refund_unless_it_has_begun(request):
        has_begun = any(role == "tool" for role, _ in request.messages)
        return "It is on its way." if has_begun else Call("refund", {"order": "A1"})

    project.flow(
        f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}", body: {{order: "{{{{input.order}}}}"}}}}
          - {{type: delay, name: settling, duration: 1h}}
        edges: [{{source: start, target: pay}}, {{source: pay, target: settling}}]
        """,
        "refunding",
    )
    as_a_tool = """\
      - {type: runFlow, name: refund, flow: refunding}
    edges:
      - {source: refund, target: agent, type: tool}"""
    mock.answer = refund_unless_it_has_begun
    await project.open(CHAT.replace(", tools: [refund]", "").replace("    edges:", as_a_tool))
    for message in ("Refund A1", "Any news?"):
        body = {"user": "ann", "message": message}
        await project.api("POST", "/runs", {"trigger": "chat", "input": body}, wait=False)

    async def has_answered_or_paid_again():
        return await runs(project, status="completed") or paid(site)[1:]

    await until(has_answered_or_paid_again)
    assert paid(site) == ["A1"]


@pytest.fixture
async def paying_after_the_agent(project, mock, site):
    """Ann's refund of A1 is uncertain. Returns its run. The model gives another reason each time."""

    def extract(request):
        return json.dumps(
            {"order": request.messages[-1][1][-2:], "reason": f"Asked {len(mock.requests)} times"}
        )

    mock.answer, site.answer = extract, lose_the_answer
    await project.open(f"""
        nodes:
          - {{type: webhookTrigger, name: chat}}
          - {{type: aiAgent, name: agent, prompt: "{{{{input.message}}}}", outputSchema: {{type: object}}}}
          - {{type: simpleMemory, name: history, sessionId: "{{{{chat.body.user}}}}"}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}", body: "{{{{agent.data}}}}"}}
        edges:
          - {{source: chat, target: agent}}
          - {{source: history, target: agent, type: memory}}
          - {{source: agent, target: pay}}
    """)
    await say(project, "ann", "Refund A1")
    site.answer = lambda request: web.json_response({})
    [uncertain] = await runs(project, status="uncertain")
    return uncertain["id"]


async def test_a_later_turn_does_not_repeat_an_uncertain_action_that_follows_an_agent(
    project, site, paying_after_the_agent
):
    await project.crash()
    await asyncio.gather(*(say(project, "ann", "Refund A1") for _ in range(3)))
    await say(project, "ann", "Refund B2")
    assert paid(site) == ["A1", "B2"]
    await say(project, "bob", "Refund A1")
    assert paid(site) == ["A1", "B2", "A1"]


async def test_an_action_that_follows_an_agent_is_free_again_once_resolved(
    project, site, paying_after_the_agent
):
    await project.agent.resolve(paying_after_the_agent, True, {})
    await project.agent.result(paying_after_the_agent)
    for _ in range(2):
        await say(project, "ann", "Refund A1")
    assert paid(site) == ["A1"] * 3


async def test_an_action_that_follows_an_agent_stays_in_doubt_if_its_run_is_cancelled(
    project, site, paying_after_the_agent
):
    await project.agent.cancel(paying_after_the_agent)
    await settled(project)
    await say(project, "ann", "Refund A1")
    [second] = await runs(project, status="uncertain")
    assert paid(site) == ["A1"]
    await project.agent.resolve(second["id"], False)
    assert (await project.agent.result(second["id"])).status == "completed"
    assert paid(site) == ["A1", "A1"]
