import asyncio
import json
from itertools import repeat
from textwrap import dedent

import pytest

from tests.mock_models import Answer, Call, Fail
from tests.processes import until


def chat(agent="", memory=""):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: chat}}
          - {{type: aiAgent, name: agent, systemPrompt: Be brief., prompt: "{{{{hook.body.message}}}}", {agent}}}
          - {{type: simpleMemory, name: history, sessionId: "{{{{hook.body.user}}}}", {memory}}}
        edges:
          - {{source: hook, target: agent}}
          - {{source: history, target: agent, type: memory}}
    """


def tell(agent, message, user="alex"):
    return agent.invoke("hook", {"user": user, "message": message})


REFUND = """
    @tool
    def refund(order: str, amount: float = 5) -> str:
        "Refund an order."
        if order == "broken":
            raise ValueError("no such order")
        return f"refunded {order} " + "x" * (9000 if order == "long" else 0)
"""


async def test_the_output_has_every_documented_field(project, mock):
    project.tools(REFUND)
    mock.script(Answer("Checking.", [Call("refund", {"order": "A"})]), "Done.")
    run = await tell(await project.open(chat("tools: [refund]")), "Refund A")
    assert run.response == "Done."
    assert run.output == {
        "response": "Done.",
        "iterations": 2,
        "reasoning": ['Checking. Call refund({"order":"A"}).', "Answer."],
        "usage": {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30},
        "model": "test",
        "stop_reason": "end_turn",
    }
    assert mock.requests[0].system == "Be brief."
    assert mock.requests[0].tools["refund"]["required"] == ["order"]


async def test_each_user_has_a_history_that_survives_a_crash(project, mock):
    await tell(await project.open(chat()), "My name is Alex")
    agent = await project.crash()
    await tell(agent, "What is my name?")
    await tell(agent, "And mine?", user="other")
    assert mock.requests[1].messages == [
        ("user", "My name is Alex"),
        ("assistant", "ok"),
        ("user", "What is my name?"),
    ]
    assert mock.requests[2].messages == [("user", "And mine?")]


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_a_window_holds_whole_turns_with_their_parallel_calls(project, mock, size):
    project.tools(REFUND)
    calls = [Call("refund", {"order": "A"}), Call("refund", {"order": "B"})]
    mock.answer = lambda request: calls if request.messages[-1][0] == "user" else "done"
    agent = await project.open(chat("tools: [refund]", f"memoryType: window, windowSize: {size}"))
    for turn in range(5):
        await tell(agent, f"turn {turn}")
    sent = mock.requests[-2].messages
    assert [role for role, _ in sent] == ["user", "assistant", "tool", "tool", "assistant"] * size + ["user"]
    assert sent[0] == ("user", f"turn {4 - size}")


async def test_twenty_messages_at_once_take_turns_in_order(project, mock):
    async def slowly(request):
        await asyncio.sleep(0.01)
        return f"re {request.messages[-1][1]}"

    mock.answer = slowly
    agent = await project.open(chat())
    runs = await asyncio.gather(*(tell(agent, str(n)) for n in range(20)))
    assert [run.response for run in runs] == [f"re {n}" for n in range(20)]
    assert [len(request.messages) for request in mock.requests] == list(range(1, 40, 2))


async def test_a_slow_history_holds_up_no_other(project, mock):
    released = asyncio.Event()

    async def answer(request):
        return (request.messages[-1][1] == "fast" or await released.wait()) and "ok"

    mock.answer = answer
    agent = await project.open(chat())
    slow = asyncio.create_task(tell(agent, "slow"))
    assert (await tell(agent, "fast", user="other")).status == "completed"
    released.set()
    await slow


@pytest.mark.parametrize(
    "body", [{}, {"user": None}, {"user": ""}, {"user": " "}, {"user": {}}, {"user": "x" * 300}]
)
async def test_an_empty_id_is_refused_by_name(project, mock, body):
    await project.open(chat())
    response = await project.http.post("/webhook/chat", json={"message": "Hi", **body})
    assert (response.status_code, mock.requests) == (400, [])
    assert "body.user" in response.json()["error"]


async def test_an_id_is_the_same_as_a_number_and_as_text(project, mock):
    agent = await project.open(chat())
    await tell(agent, "one", user=9007199254740993123)
    await tell(agent, "two", user="9007199254740993123")
    assert len(mock.requests[1].messages) == 3


async def test_a_history_that_outgrows_the_context_loses_nothing(project, mock):
    overflow = Fail(
        400, "This model's maximum context length is 100 tokens.", error={"code": "context_length_exceeded"}
    )
    mock.answer = lambda request: overflow if len(request.messages) > 9 else "ok"
    agent = await project.open(chat())
    runs = [await tell(agent, f"turn {turn}") for turn in range(8)]
    assert {run.status for run in runs} == {"completed"}
    assert mock.requests[-1].messages[0][0] == "user"
    trace = await agent.trace(runs[-1].id)
    assert trace["steps"][-1]["leftOutTurns"] >= 3
    prompt = (
        await project.api("GET", f"/runs/{runs[-1].id}/prompt", effect=trace["effects"][0]["key"])
    ).json()
    assert [(m["role"], m["content"]) for m in prompt["messages"]] == mock.requests[-1].messages
    assert len((await project.api("GET", "/sessions/alex")).json()["items"][0]["messages"]) == 16


async def test_parallel_tool_calls_overlap(project, mock):
    project.tools("""
        import threading
        both = threading.Barrier(2, timeout=20)

        @tool
        def meet(who: str) -> str:
            both.wait()
            return who
    """)
    mock.script([Call("meet", {"who": "a"}), Call("meet", {"who": "b"})])
    await tell(await project.open(chat("tools: [meet]")), "Go")
    assert mock.requests[1].messages[-2:] == [("tool", "a"), ("tool", "b")]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("refund", {}), "order: Field required"),
        (Call("refund", {"order": "A", "tip": 1}), "tip"),
        (Call("refund", '{"order": "A'), "not a complete JSON object"),
        (Call("refnud", {}), "Did you mean"),
        (Call("refund", {"order": "broken"}), "no such order"),
    ],
)
async def test_the_model_hears_of_a_bad_call_and_may_try_again(project, mock, call, told):
    project.tools(REFUND)
    mock.script(call, Call("refund", {"order": "A"}), "Done.")
    run = await tell(await project.open(chat("tools: [refund]")), "Refund")
    assert (run.response, run.output["iterations"]) == ("Done.", 3)
    assert told in mock.requests[1].messages[-1][1]


async def test_a_model_gets_only_attached_and_global_tools(project, mock):
    project.tools("""
        @tool(is_global=True)
        def everywhere(): ...
        @tool
        def attached(a: int, b: int): return a - b
        @tool
        def neither(): ...
    """)
    mock.script([Call("attached", {"a": 5, "b": 100}), Call("neither")])
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: Go}
          - {type: tool, name: minus, toolName: attached, parameters: {b: "{{start.b}}"}}
        edges: [{source: start, target: agent}, {source: minus, target: agent, type: tool}]
    """)
    await agent.invoke("start", {"b": 2})
    assert {name: list(schema["properties"]) for name, schema in mock.requests[0].tools.items()} == {
        "everywhere": [],
        "attached": ["a"],
    }
    pinned, unknown = mock.requests[1].messages[-2:]
    assert pinned == ("tool", "3")
    assert "No tool is named" in unknown[1]


async def test_running_out_of_iterations_is_a_failure_that_can_be_routed(project, mock):
    project.tools(REFUND)
    mock.answer = lambda request: Call("refund", {"order": "A"})
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: Go, tools: [refund], maxIterations: 2}
          - {type: junction, name: handler}
        edges: [{source: start, target: agent}, {source: agent, target: handler, port: error}]
    """)
    run = await agent.invoke("start")
    error = run.output["error"]
    assert (error["code"], len(error["reasoning"]), len(mock.requests), run.response) == (
        "max_iterations",
        2,
        2,
        None,
    )


async def test_a_turn_that_fails_after_a_call_is_closed_and_kept_once(project, mock):
    project.tools(REFUND)
    mock.script(Call("refund", {"order": "A"}), Fail(400, "no"))
    agent = await project.open(chat("tools: [refund]"))
    failed = await tell(agent, "Refund A")
    assert failed.status == "failed"
    await tell(agent, "Did it work?")
    assert mock.requests[-1].messages[2:] == [("tool", "refunded A "), ("user", "Did it work?")]
    await agent.retry(failed.id)
    assert (await agent.result(failed.id)).status == "completed"
    await tell(agent, "And now?")
    assert mock.requests[-1].messages.count(("tool", "refunded A ")) == 1


async def test_cancelling_closes_the_open_call_and_the_conversation_goes_on(project, mock):
    project.tools("@tool(approval=True)\ndef pay(): ...")
    mock.script(Call("pay"))
    agent = await project.open(chat("tools: [pay]"))
    parked = await tell(agent, "Pay")
    await agent.cancel(parked.id)
    assert (await agent.result(parked.id)).status == "cancelled"
    assert (await tell(agent, "Hello?")).status == "completed"
    assert "Cancelled" in dict(mock.requests[-1].messages)["tool"]
    assert (await project.api("GET", "/approvals")).json()["items"] == []


async def test_cancelling_does_not_wait_for_the_model(project, mock):
    mock.answer = lambda request: asyncio.Event().wait()
    agent = await project.open(chat())
    started = await project.api(
        "POST", "/runs", {"trigger": "hook", "input": {"user": "a", "message": "Hi"}}, wait=False
    )
    await until(lambda: mock.requests)
    assert (await project.api("POST", f"/runs/{started.json()['id']}/cancel", wait=True)).json()[
        "status"
    ] == "cancelled"
    mock.answer = lambda request: "ok"
    assert (await tell(agent, "Again", user="a")).status == "completed"


async def test_output_schema_gives_validated_data_after_a_correction(project, mock):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    mock.script('{"n": "many"}', '```json\n{"n": 3}\n```')
    run = await tell(await project.open(chat(f"outputSchema: {json.dumps(schema)}")), "Count")
    assert run.output["data"] == {"n": 3}
    assert "is not of type 'integer'" in mock.requests[1].messages[-1][1]


@pytest.mark.parametrize("host", ["agent", "history"])
async def test_an_attached_model_overrides_the_projects(project, mock, host):
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: aiAgent, name: agent, prompt: Hi}}
          - {{type: simpleMemory, name: history}}
          - {{type: chatModel, name: model, model: "mock:other", temperature: 0.1, maxTokens: 77}}
        edges:
          - {{source: start, target: agent}}
          - {{source: history, target: agent, type: memory}}
          - {{source: model, target: {host}, type: model}}
    """)
    await agent.invoke("start")
    await agent.invoke("start")
    await agent.invoke("start", session_id="named")
    assert (mock.requests[0].body["model"], mock.requests[0].body["temperature"]) == ("other", 0.1)
    assert [len(request.messages) for request in mock.requests] == [1, 3, 1]


@pytest.mark.parametrize(
    ("node", "path", "sent"),
    [
        ("openaiChatModel, model: gpt-4o, responseFormat: json_object", "/v1/responses", "json_object"),
        (
            "anthropicChatModel, model: claude-sonnet-4.5, systemPrompt: Be kind.",
            "/v1/messages",
            "claude-sonnet-4-5",
        ),
        ("geminiChatModel, model: gemini-2.5-pro, safetySettings: strict", "/v1beta/", "BLOCK_LOW_AND_ABOVE"),
    ],
)
async def test_each_providers_node_asks_its_provider(project, mock, monkeypatch, node, path, sent):
    for provider in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{provider}_API_KEY", f"key-for-{provider}")
    addresses = {"openai": f"{mock.url}/v1", "anthropic": mock.url, "gemini": mock.url}
    project.write(
        "headrace.yaml", json.dumps({"providers": {n: {"baseUrl": url} for n, url in addresses.items()}})
    )
    mock.script('{"a": 1}')
    agent = await project.open(f"""
        nodes: [{{type: trigger, name: start}}, {{name: ask, prompt: "Sum up {{{{input.text}}}}", type: {node}}}]
        edges: [{{source: start, target: ask}}]
    """)
    run = await agent.invoke("start", {"text": "this"})
    assert (run.response, run.output["usage"]["total_tokens"], run.output["stop_reason"]) == (
        '{"a": 1}',
        15,
        "end_turn",
    )
    assert mock.requests[0].path.startswith(path)
    assert sent in json.dumps(mock.requests[0].body)
    assert (await agent.trace(run.id))["cost"] > 0


async def test_a_request_node_and_another_agent_attach_as_tools(project, mock, site):
    mock.script([Call("weather", {"city": "São Paulo"})], Call("poet", {"topic": "rain"}), "Drip.", "Done.")
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: aiAgent, name: agent, prompt: Go}}
          - {{type: aiAgent, name: poet, prompt: "Write about {{{{input.topic}}}}", description: Writes verse.}}
          - {{type: httpRequest, name: weather, url: "{site.url}/{{{{input.city}}}}"}}
        edges:
          - {{source: start, target: agent}}
          - {{source: weather, target: agent, type: tool}}
          - {{source: poet, target: agent, type: tool}}
    """)
    run = await agent.invoke("start")
    assert (run.response, site.received[0].path) == ("Done.", "/S%C3%A3o%20Paulo")
    assert mock.requests[2].messages == [("user", "Write about rain")]
    assert "Drip." in mock.requests[3].messages[-1][1]


async def test_a_repeated_call_is_closed_although_the_server_gave_it_the_same_id(project, mock):
    project.tools(REFUND)
    mock.numbers = repeat(1)
    mock.script(*[Call("refund", {"order": "A"})] * 2)
    agent = await project.open(chat("tools: [refund], maxIterations: 2"))
    assert (await tell(agent, "Refund A")).error["code"] == "max_iterations"
    await tell(agent, "Well?")
    assert [role for role, _ in mock.requests[-1].messages] == ["user", *["assistant", "tool"] * 2, "user"]


async def test_a_reply_that_is_of_no_use_is_still_paid_for(project, mock):
    mock.answer = lambda request: Answer(stop="max_tokens")
    agent = await project.open(f"budget: {{tokens: 15, per: 1h}}\n{dedent(chat())}")
    first, second = await tell(agent, "One"), await tell(agent, "Two")
    assert (first.error["code"], second.error["code"]) == ("model_reply", "budget_exceeded")
    assert (await agent.trace(first.id))["tokens"] == 15
