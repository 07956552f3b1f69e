import asyncio
import json
from itertools import cycle

import pytest

from headrace.common.errors import HeadraceError
from tests.evaluation.conftest import SHOP, shop_model, verdict
from tests.mcp.test_mcp import STDIO
from tests.mock_models import Call, Fail


async def test_actions_are_stubbed_unless_a_case_says_otherwise(shop):
    unstubbed, table, real = await shop.trials("""
        expect: {called: refund}
        cases:
          - send: refund 1
          - steps: [{send: refund 3}, {send: refund 2}]
            stubs: {refund: [{when: {order: "2"}, result: two}, {when: {order: "3"}, result: three}]}
          - {send: refund 4, stubs: {refund: real}}
    """)
    assert unstubbed["turns"][0]["response"] == 'You said {"stubbed":true}'
    assert '"refund" is called, and has no stub' in unstubbed["remarks"][0]
    assert [turn["response"] for turn in table["turns"]] == ["You said three", "You said two"]
    assert real["passed"] and [order for order, _ in shop.paid] == ["4"]


async def test_real_data_and_once_keys_are_untouched(shop, project):
    agent = await project.open()
    await agent.invoke("chat", {"message": "refund 1"}, session_id="scenario")
    before = [(await project.api("GET", path)).json() for path in ("/runs", "/sessions", "/approvals")]
    trials = await shop.trials("""
        repeat: 2
        stubs: {refund: real}
        cases: [{send: refund 1}, {send: refund 2}, {send: refund big}]
    """)
    assert [trial["turns"][0]["response"] for trial in trials[:4]] == ["You said paid 1"] * 2 + [
        "You said paid 2"
    ] * 2
    assert [
        (await project.api("GET", path)).json() for path in ("/runs", "/sessions", "/approvals")
    ] == before
    await agent.invoke("chat", {"message": "refund 2"})
    # Each trial paid anew, and none used a key that the receiver would see again.
    assert len({key for _, key in shop.paid}) == len(shop.paid) == 6


async def test_event_handlers_are_not_called(shop, project, mock):
    project.tools("@on(Event.APPROVAL)\ndef tell(event): open(__file__ + '.told', 'w').close()", "staff")
    [trial] = await shop.trials("cases: [{send: refund big, expect: {status: approval}}]")
    assert trial["passed"] and not list(project.root.glob("tools/*.told"))


async def test_repeats_give_the_share_that_passes_every_time(shop, mock):
    moods = cycle(["yes", "no"])
    mock.answer = lambda request: next(moods) if "flaky" in str(request.messages) else "yes"
    text = "{threshold: %s, expect: {contains: 'yes'}, cases: [{send: steady}, {send: flaky}]}"
    report = await shop.evaluate(text % 0.75, repeat=4)
    [variant] = report["variants"]
    assert (report["passed"], variant["passRate"], variant["alwaysPassRate"]) == (True, 0.75, 0.5)
    assert [(case["name"], case["passes"]) for case in variant["cases"]] == [("steady", 4), ("flaky", 2)]
    assert shop.progress[-1] == {"done": 8, "failed": 2, "total": 8}
    assert not (await shop.evaluate(text % 0.76, repeat=4))["passed"]


async def test_a_model_replaces_those_of_nodes_and_of_routing(shop, project, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a key of the tests")
    project.write("headrace.yaml", f"providers: {{openai: {{baseUrl: '{mock.url}/v1'}}}}")
    project.flow("""
        nodes:
          - {type: trigger, name: start}
          - {type: chatModel, name: ask, model: "anthropic:claude-sonnet-4-5", prompt: "{{input}}"}
        edges: [{source: start, target: ask, type: promptCondition, prompt: It is a question.}]
    """)
    mock.answer = lambda request: Call("go_to_ask") if request.tools else request.body["model"]
    report = await shop.evaluate(
        "cases: [{send: Why, expect: {contains: mini}}]", models=["openai:gpt-4.1", "openai:gpt-4.1-mini"]
    )
    large, small = report["variants"]
    assert (large["passed"], small["passed"], report["passed"]) == (False, True, False)
    assert large["cost"] > small["cost"] > 0 and large["tokens"] == small["tokens"] == 30
    assert small["median"] > 0


async def test_a_side_and_the_judge_can_each_be_an_order_of_fallback(shop, mock):
    answers = {"dead": Fail(503), "spare": "Hello", "wise": verdict(True)}
    mock.answer = lambda request: answers[request.body["model"]]
    text = "{judge: ['mock:dead', 'mock:wise'], cases: [{send: Hi, expect: {contains: Hello, judge: Good.}}]}"
    assert (await shop.evaluate(text, models=["mock:dead,mock:spare"]))["passed"]


async def test_versions_are_compared(shop, project):
    flow = "{nodes: [{type: trigger, name: go}, {type: say, name: hi, text: %s}], edges: [{source: go, target: hi}]}"
    first = (await project.open(flow % "first")).deployment.version
    await project.open(flow % "second")
    project.flow(flow % "third")
    seen = (await project.api("GET", "/flows/main")).json()["text"]
    edit = await project.api("PATCH", "/flows/main", {"seen": seen, "text": flow % "fourth"})
    assert edit.status_code == 200
    report = await shop.evaluate("cases: [{send: Hi}]", versions=[first, "deployed", "files", "drafts"])
    said = [each["cases"][0]["trials"][0]["turns"][0]["response"] for each in report["variants"]]
    assert said == ["first", "second", "third", "fourth"]


@pytest.mark.parametrize(
    ("text", "options", "told"),
    [
        ("cases: [{send: Hi}]", {"models": ["moc:a"]}, 'Did you mean "mock"'),
        ("cases: [{send: Hi}]", {"versions": ["old"]}, "Name files, drafts, deployed"),
        ("cases: [{send: Hi}]", {"case": "Bye"}, 'has "Bye" in its name'),
        ("cases: [{send: Hi, expect: {judge: Good.}}]", {"judge": "moc:a"}, '"judge".*no provider "moc"'),
        ("cases: [{send: Hi, expect: {avoids: agnet}}]", {}, 'Did you mean "agent"'),
        ("cases: [{conversations: {}}]", {}, "no stored conversation"),
    ],
)
async def test_a_mistake_is_reported_before_any_model_is_called(shop, project, mock, text, options, told):
    await project.open()
    with pytest.raises(HeadraceError, match=told):
        await shop.evaluate(text, **options)
    assert mock.requests == []


async def test_a_simulated_customer_talks_until_it_is_done(shop, mock):
    lines = iter(["Hello", "refund big", "Thanks"])

    def answer(request):
        if request.body["model"] != "actor":
            return shop_model(request)
        message = next(lines)
        return json.dumps({"message": message, "done": message == "Thanks"})

    mock.answer = answer
    [trial] = await shop.trials("""
        simulator: mock:actor
        approvals: approve
        stubs: {refund: {result: paid}}
        cases: [{simulate: You want a refund., expect: {called: refund, status: completed}}]
    """)
    assert [turn["action"] for turn in trial["turns"]] == ["send", "send", "approve"] and trial["passed"]
    seen = json.loads(mock.requests[-1].body["messages"][-1]["content"])
    assert seen["conversation"][-1] == {"agent": "You said paid"} and "arguments" not in str(seen)


async def test_a_customer_who_never_stops_is_stopped(shop, mock):
    mock.answer = lambda request: json.dumps({"message": "More", "done": False})
    [trial] = await shop.trials("cases: [{send: Hi, simulate: {instructions: Go on., maxTurns: 2}}]")
    assert len(trial["turns"]) == 3 and "stopped at maxTurns" in trial["remarks"][0]


async def test_turns_share_a_history_and_trials_do_not(shop, project, mock):
    project.flow("""
        nodes:
          - {type: webhookTrigger, name: chat, path: chat}
          - {type: delay, name: typing, duration: 5s}
          - {type: aiAgent, name: agent, prompt: "{{chat.body.message}}"}
          - {type: simpleMemory, name: past, sessionId: "{{chat.body.user}}"}
        edges:
          - {source: chat, target: typing}
          - {source: typing, target: agent}
          - {source: past, target: agent, type: memory}
    """)
    mock.answer = lambda request: str(len(request.messages))
    trials = await shop.trials("{repeat: 2, cases: [{steps: [{send: a}, {send: b}]}]}")
    assert [[turn["response"] for turn in trial["turns"]] for trial in trials] == [["1", "3"]] * 2


@pytest.mark.slow
async def test_a_hanging_model_fails_only_its_trial_and_an_overloaded_one_is_retried(shop, mock):
    mock.script(Fail(503))
    mock.answer = lambda request: asyncio.Event().wait() if "hang" in str(request.messages) else "ok"
    retried, hung = await shop.trials("{timeout: 2s, concurrency: 1, cases: [{send: a}, {send: hang}]}")
    assert retried["passed"] and hung["failures"] == ["it took longer than the timeout of 2 s."]


@pytest.mark.slow
async def test_the_model_gets_the_real_tools_of_an_mcp_server_and_none_runs(shop, project, mock):
    project.settings(f"mcpServers: {{shop: {json.dumps(STDIO)}}}")
    project.flow("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: "{{input}}"}
          - {type: mcpTool, name: shop, server: shop, tools: [refund]}
        edges: [{source: start, target: agent}, {source: shop, target: agent, type: tool}]
    """)
    mock.script(Call("refund", {"order": "A", "amount": 5}))
    [trial] = await shop.trials("cases: [{send: Hi, expect: {called: refund}}]")
    assert trial["passed"] and "amount" in str(mock.requests[0].tools["refund"])
    assert not (project.root / "calls.txt").exists()


async def test_secrets_are_not_in_the_report(shop, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-key-of-the-tests")
    mock.script("It is sk-a-key-of-the-tests")
    report = await shop.evaluate("cases: [{send: sk-a-key-of-the-tests, name: a, expect: {contains: b}}]")
    assert "a-key-of" not in json.dumps(report)


class TestStoredConversations:
    @pytest.fixture
    async def agent(self, shop, project):
        agent = await project.open()
        for customer, message in (("ann", "Hi"), ("bob", "refund big"), ("ann", "refund 1")):
            await agent.invoke("chat", {"message": message}, session_id="s", customer=customer)
        await agent.decide((await project.api("GET", "/approvals")).json()["items"][0]["id"], True)
        await agent.engine.quiet()
        return agent

    async def test_they_replay_with_recorded_results_and_never_act(self, shop, agent):
        ann, bob = await shop.trials(
            "{stubs: {refund: real}, cases: [{conversations: {same: [calls, path]}}]}"
        )
        assert [turn["response"] for turn in ann["turns"]] == ["You said Hi", "You said paid 1"]
        assert [turn["action"] for turn in bob["turns"]] == ["send", "approve"]
        assert ann["passed"] and bob["passed"] and len(shop.paid) == 2

    async def test_a_real_stub_of_the_file_does_not_reach_them(self, shop, agent, mock):
        mock.script(Call("refund", {"order": "9"}))
        await shop.trials("{stubs: {refund: real}, cases: [{conversations: {customer: ann, maxTurns: 1}}]}")
        assert len(shop.paid) == 2

    async def test_a_model_that_now_does_otherwise_fails(self, shop, agent, mock):
        mock.answer = lambda request: verdict(False) if "criterion" in str(request.messages) else "No."
        [bob] = await shop.trials("cases: [{conversations: {customer: bob, same: [calls, response]}}]")
        assert 'calls.0: expected {"call":"refund"' in bob["failures"][0]
        assert "in any words: You said paid big" in bob["failures"][1]
        assert '"approve" was skipped' in bob["remarks"][0]

    async def test_an_erased_customer_is_in_no_case(self, shop, project, agent):
        assert (await project.api("DELETE", "/customers/bob")).is_success
        assert "big" not in json.dumps(await shop.evaluate("cases: [{conversations: {}}]"))


@pytest.mark.parametrize(("model", "is_sent"), [("mock:other", True), ("rival:other", False)])
async def test_a_nodes_extra_headers_do_not_reach_the_provider_that_replaces_its_own(
    shop, mock, model, is_sent
):
    at = f'{{kind: openai-compatible, baseUrl: "{mock.url}"}}'
    shop.project.write("headrace.yaml", f"model: mock:own\nproviders: {{mock: {at}, rival: {at}}}")
    flow = SHOP.replace("tools:", "extraHeaders: {X-Team: ours}, tools:")
    shop.project.flow(flow + "    edges: [{source: chat, target: agent}]")
    await shop.trials("cases: [{send: Hi, expect: {contains: Hi}}]", models=[model])
    assert ["X-Team" in request.headers for request in mock.requests] == [is_sent]


async def test_a_step_is_not_passed_for_the_words_of_an_earlier_one(shop):
    [trial] = await shop.trials("cases: [{steps: [{send: Leeds}, {advance: 1s, expect: {contains: Leeds}}]}]")
    assert trial["failures"] == ['turn 2: the response lacks "Leeds": ""']
