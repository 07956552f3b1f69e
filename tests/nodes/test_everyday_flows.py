"""Flows as people first write them, with every setting at its default unless it is named."""

import json

import pytest

from tests.mock_models import Call
from tests.nodes.test_agent import REFUND, chat, tell
from tests.nodes.test_conversations import chain


@pytest.fixture
def hosted(project, mock):
    """The mock stands in for all three hosted providers."""
    providers = {name: {"baseUrl": mock.url, "apiKey": "key"} for name in ("openai", "anthropic", "gemini")}
    project.write("headrace.yaml", json.dumps({"providers": providers}))


async def test_a_prompt_node_calls_tools_and_writes_messages_but_no_memory(project, mock):
    project.tools(REFUND)
    mock.script(Call("refund", {"order": "A"}), "It is refunded.")
    agent = await project.open(chain("{type: promptNode, name: help, prompt: Help., tools: [refund]}"))
    run = await agent.invoke("start", "Refund A", session_id="s")
    [session] = (await project.api("GET", "/sessions/s")).json()["items"]
    assert (run.response, session["memory"]) == ("It is refunded.", {})
    assert [(each["role"], each["content"]) for each in session["messages"]] == [
        ("user", "Refund A"),
        ("assistant", ""),
        ("tool", "refunded A "),
        ("assistant", "It is refunded."),
    ]


async def test_a_tool_node_takes_its_arguments_from_the_messages_and_fails_if_it_raises(project, mock):
    project.tools(REFUND)
    mock.answer = lambda request: Call("refund", {"order": request.messages[0][1]})
    agent = await project.open(chain("{type: tool, name: pay, displayName: Pay back, toolName: refund}"))
    assert (await agent.invoke("start", "A")).output == "refunded A "
    failed = await agent.invoke("start", "broken")
    assert (failed.status, failed.error["node"]) == ("failed", "pay")
    assert "no such order" in failed.error["message"]


async def test_a_jump_to_another_file_keeps_messages_and_memory_and_asks_no_model(project, mock):
    project.flow(
        """
        nodes:
          - {type: trigger, name: refunds, triggerType: manual}
          - {type: promptNode, name: refund, prompt: "Refund {{memory.orderId}}."}
        edges: [{source: refunds, target: refund}]
        """,
        "refunds",
    )
    agent = await project.open(
        chain(
            "{type: set, name: keep, memory: {orderId: 7}}",
            "{type: promptNode, name: classify, prompt: 'Classify: {{messages.last.content}}'}",
            "{type: junction, name: route}",
            "{type: jumpToNode, name: jump, targetNodeId: refunds}",
        )
    )
    await agent.invoke("start", "It broke")
    before, after = mock.requests
    assert ("Classify: It broke" in before.system, "Refund 7." in after.system) == (True, True)
    assert after.messages[:2] == [("user", "It broke"), ("assistant", "ok")]


async def test_llm_config_sets_the_model_and_its_sampling(project, mock, hosted):
    config = "{name: ChatOpenAI, properties: {model: gpt-4o, temperature: 0.2, max_tokens: 500}}"
    agent = await project.open(chain(f"{{type: promptNode, name: p, llmConfig: {config}}}"))
    await agent.invoke("start", "Hi")
    sent = mock.requests[0].body
    assert (sent["model"], sent["temperature"], sent["max_output_tokens"]) == ("gpt-4o", 0.2, 500)


@pytest.mark.slow
async def test_a_browser_task_asks_the_model_that_it_names(project, mock, hosted):
    pytest.importorskip("playwright")
    agent = await project.open(chain("{type: browserTask, name: web, prompt: Look., model: gpt-4-turbo}"))
    assert (await agent.invoke("start")).status == "completed"
    assert [request.body["model"] for request in mock.requests] == ["gpt-4-turbo"]


async def test_an_agent_that_repeats_itself_stops_after_five_model_calls(project, mock):
    project.tools(REFUND)
    mock.answer = lambda request: Call("refund", {"order": "A"})
    run = await tell(await project.open(chat("tools: [refund]")), "Refund A")
    assert (run.error["code"], len(mock.requests)) == ("max_iterations", 5)


@pytest.mark.parametrize(("memory", "turns"), [("", 12), ("memoryType: window", 10)])
async def test_a_history_sends_every_turn_and_a_window_the_last_ten(project, mock, memory, turns):
    agent = await project.open(chat(memory=memory))
    for turn in range(13):
        await tell(agent, str(turn))
    sent = [text for role, text in mock.requests[-1].messages if role == "user"]
    assert sent == [str(turn) for turn in range(12 - turns, 13)]


async def test_a_history_is_named_default_is_no_step_and_can_be_cleared(project, mock):
    agent = await project.open("""
        nodes: [{type: trigger, name: start}, {type: aiAgent, name: a, prompt: Hi}, {type: simpleMemory, name: m}]
        edges: [{source: start, target: a}, {source: m, target: a, type: memory}]
    """)
    await agent.invoke("start")
    assert (await agent.trace((await agent.invoke("start")).id))["path"] == ["start", "a"]
    await project.api("DELETE", "/sessions/default")
    await agent.invoke("start")
    assert [len(request.messages) for request in mock.requests] == [1, 3, 1]


@pytest.mark.filterwarnings("ignore:The model .* is deprecated")
@pytest.mark.parametrize(
    ("node", "names"),
    [
        ("openaiChatModel", "gpt-5.2 gpt-5 o3 o4-mini"),
        ("anthropicChatModel", "claude-opus-4.5 claude-sonnet-4.5 claude-haiku-4.5"),
        ("geminiChatModel", "gemini-3-pro gemini-3-flash gemini-2.5-pro"),
    ],
)
async def test_a_chat_model_answers_with_each_of_its_providers_models(project, mock, hosted, node, names):
    settings = "systemPrompt: Be kind., prompt: 'Sum up {{input}}', maxTokens: 234"
    nodes = [
        f"{{type: {node}, name: n{at}, model: {name}, {settings}}}" for at, name in enumerate(names.split())
    ]
    agent = await project.open(chain(*nodes))
    steps = (await agent.trace((await agent.invoke("start", "this")).id))["steps"][1:]
    for name, step, sent in zip(names.split(), steps, mock.requests, strict=True):
        assert step["output"].pop("model").replace(".", "-").startswith(name.replace(".", "-"))
        assert step["output"] == {
            "response": "ok",
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
            "stop_reason": "end_turn",
        }
        assert (sent.system, "234" in json.dumps(sent.body)) == ("Be kind.", True)
    assert mock.requests[0].messages == [("user", "Sum up this")]


@pytest.mark.parametrize("node", ["openaiChatModel", "anthropicChatModel", "geminiChatModel"])
def test_a_chat_model_needs_a_model_and_a_prompt(project, hosted, node):
    project.flow(chain(f"{{type: {node}, name: a, prompt: Hi}}", f"{{type: {node}, name: b, model: x}}"))
    told = "\n".join(project.problems())
    assert '"a": "model" is required' in told
    assert '"b": "prompt" is required' in told
