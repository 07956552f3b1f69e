import asyncio
import json
import re
from itertools import pairwise

import pytest

from tests.mock_models import Call, Fail

COLLECTING = """
    nodes:
      - {type: trigger, name: start, triggerType: manual}
      - type: promptNode
        name: collect
        displayName: Collect the order number
        prompt: Ask for the order number.
        humanInTheLoop: true
        canStayOnNode: true
      - {type: tool, name: look-up, toolName: lookupOrder}
      - {type: promptNode, name: confirm, prompt: "Confirm order {memory.order.id}, total {{memory.total}}."}
    edges:
      - {source: start, target: collect, type: stepForward}
      - {source: collect, target: look-up, type: promptCondition, prompt: Is the number known?}
      - {source: look-up, target: confirm, type: stepForward}
"""
LOOK_UP = """
    @tool(name="lookupOrder")
    async def lookup_order(ctx: Context, orderId: int, email: str | None = None) -> ToolResult:
        "Find an order."
        return ToolResult(result={"status": "shipped"}, memory={"order": {"id": orderId}})
"""


def chain(*nodes):
    """A flow from the trigger `start` through these nodes."""
    names = ["start", *(re.search(r"name: ([\w-]+)", node)[1] for node in nodes)]
    edges = ", ".join(f"{{source: {a}, target: {b}}}" for a, b in pairwise(names))
    return f"nodes: [{{type: trigger, name: start}}, {', '.join(nodes)}]\nedges: [{edges}]"


@pytest.fixture
async def collecting(project, mock):
    project.tools(LOOK_UP)
    agent = await project.open(COLLECTING)
    mock.script("Which order?")
    first = await agent.invoke("start", "Hello", session_id="s")
    assert (first.status, first.response) == ("waiting", "Which order?")
    return agent


async def test_a_turn_that_keeps_asking_is_one_call(collecting, mock):
    mock.script("Take your time.")
    run = await collecting.invoke("start", "Hold on", session_id="s")
    assert (run.status, run.response, len(mock.requests)) == ("waiting", "Take your time.", 2)
    assert mock.requests[1].messages == [
        ("user", "Hello"),
        ("assistant", "Which order?"),
        ("user", "Hold on"),
    ]


async def test_route_tool_and_confirm_are_two_calls(collecting, mock):
    mock.script(Call("go_to_look-up", {"orderId": "7"}), "It has shipped.")
    run = await collecting.invoke("start", {"message": "It is 7"}, session_id="s")
    assert (run.status, run.response, run.memory) == ("completed", "It has shipped.", {"order": {"id": 7}})
    routing, confirming = mock.requests[1:]
    assert "Is the number known?" in json.dumps(routing.body["tools"])
    assert "Confirm order 7, total (not set)." in confirming.system
    assert confirming.messages[-1] == ("tool", '{"status":"shipped"}')


async def test_arguments_that_a_route_got_wrong_are_asked_for_again(collecting, mock):
    mock.script(
        Call("go_to_look-up", {"orderId": "soon"}),
        Call("lookupOrder", {}),
        Call("lookupOrder", {"orderId": 7}),
    )
    assert (await collecting.invoke("start", "It is 7", session_id="s")).memory == {"order": {"id": 7}}
    assert "orderId: Field required" in mock.requests[3].messages[-1][1]


async def test_no_argument_is_invented_and_the_conversation_still_waits(collecting, mock):
    mock.script(Call("go_to_look-up"), "The number is missing.")
    assert (await collecting.invoke("start", "Go on", session_id="s")).error["code"] == "bad_arguments"
    await collecting.invoke("start", "It is 7", session_id="s")
    assert "go_to_look-up" in mock.requests[-1].tools


async def test_the_prompts_start_stays_the_same_from_turn_to_turn(collecting, mock):
    for text in ("Hm", "Hmm"):
        await collecting.invoke("start", text, session_id="s")
    earlier, later = (request.body for request in mock.requests[1:])
    assert (later["messages"][: len(earlier["messages"])], later["tools"]) == (
        earlier["messages"],
        earlier["tools"],
    )


async def test_a_conversation_goes_on_after_a_crash_and_a_deploy(collecting, project, mock):
    agent = await project.crash()
    project.flow(COLLECTING.replace("Ask for the order number.", "Ask nicely."))
    await agent.deploy()
    await agent.invoke("start", "Hold on", session_id="s")
    assert ("Ask nicely." in mock.requests[1].system, "go_to_look-up" in mock.requests[1].tools) == (
        True,
        True,
    )
    await project.until_runs_in_memory(at_most=0)


async def test_if_its_node_is_gone_it_restarts_with_its_memory(project):
    remember = "{type: set, name: keep, memory: {seen: '{{(memory.seen ?? 0) + 1}}'}}"
    agent = await project.open(chain(remember, "{type: say, name: old, text: A, humanInTheLoop: true}"))
    await agent.invoke("start", "Hi", session_id="s")
    project.flow(chain(remember, "{type: say, name: new, text: B}"))
    await agent.deploy()
    run = await agent.invoke("start", "Hi", session_id="s")
    assert (run.response, run.memory) == ("B", {"seen": 2})


async def test_outputs_and_the_new_message_are_seen_after_a_wait(project):
    agent = await project.open(
        chain(
            "{type: set, name: early, values: {n: 1}}",
            "{type: say, name: ask, text: Name?, humanInTheLoop: true}",
            "{type: say, name: z, text: '{{early.n}} {{input}} {{messages.last.content}} {{lastNodeResult.response}}'}",
        )
    )
    first = await agent.invoke("start", "Hi")
    agent = await project.crash()
    assert (await agent.invoke("start", "Alex", session_id=first.session_id)).response == "1 Alex Alex Name?"
    assert (await agent.invoke("start", "Again", session_id=first.session_id)).response == "Name?"


ROUTED = """
    nodes:
      - {type: trigger, name: start}
      - {type: say, name: rule, text: rule}
      - {type: say, name: refund, text: refund}
      - {type: say, name: sales, text: sales}
      - {type: say, name: other, text: other}
    edges:
      - {source: start, target: other, type: logicalCondition, condition: else}
      - {source: start, target: refund, type: promptCondition, prompt: Wants money back}
      - {source: start, target: sales, type: promptCondition, prompt: Wants to buy}
      - {source: start, target: rule, type: logicalCondition, condition: "input === 'rule'"}
"""


@pytest.mark.parametrize(
    ("message", "choice", "reached"),
    [
        ("rule", None, "rule"),
        ("x", Call("go_to_sales"), "sales"),
        ("x", Call("none"), "other"),
        ("x", "eh", "other"),
    ],
)
async def test_conditions_come_first_then_one_model_call_then_else(project, mock, message, choice, reached):
    mock.answer = lambda request: choice
    run = await (await project.open(ROUTED)).invoke("start", message)
    assert (run.response, len(mock.requests)) == (reached, int(choice is not None))


@pytest.mark.parametrize("tier", ["premium", "standard"])
async def test_a_junction_routes_on_memory_and_a_jump_crosses_files(project, tier):
    project.tools("""
        @on(Event.TRIGGER)
        def qualify(event):
            return TriggerResult(memory={"customerTier": event.body})
    """)
    project.flow(
        """
        nodes:
          - {type: trigger, name: vip, triggerType: manual}
          - {type: say, name: hello, text: "{memory.customerTier} after {{start}}"}
        edges: [{source: vip, target: hello}]
        """,
        "vip",
    )
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: junction, name: route}
          - {type: jumpToNode, name: jump, targetNodeId: vip}
          - {type: jumpToNode, name: named, targetNodeId: vip/hello}
        edges:
          - {source: start, target: route}
          - {source: route, target: jump, type: logicalCondition, condition: "state.memory.customerTier === 'premium'"}
          - source: route
            target: named
            type: logicalCondition
            condition: "({ memory }) => memory.customerTier === 'standard'"
    """)
    assert (await agent.invoke("start", tier)).response == f"{tier} after {tier}"


async def test_a_prompt_sees_playbooks_earlier_outputs_and_the_time(project, mock):
    project.write("playbooks/a.md", "Call them {memory.name}.")
    project.write(
        "playbooks/b.yaml", "name: Rules\nblocks: [{type: list, data: {style: ordered, items: [Be kind]}}]"
    )
    mock.script("An internal thought.", "Hello!")
    agent = await project.open(
        chain(
            "{type: set, name: facts, values: {stock: 12}, memory: {name: Alex, pin: 4711}}",
            "{type: promptNode, name: think, prompt: Think., sendAiMessage: false}",
            "{type: promptNode, name: speak, prompt: 'It is {system.currentTime}.'}",
        )
    )
    run = await agent.invoke("start", "Hi")
    system = mock.requests[1].system
    assert system.startswith("Call them Alex.\n\n# Rules\n\n1. Be kind")
    assert re.search(r"It is \d{4}-.*Z\.", system)
    assert ('facts: {"stock":12}' in system, "An internal thought." in system, "4711" in system) == (
        True,
        True,
        False,
    )
    assert (run.response, mock.requests[1].messages) == ("Hello!", [("user", "Hi")])


@pytest.mark.parametrize(
    ("name", "model", "path"),
    [
        ("ChatOpenAI", "gpt-4o", "/v1/responses"),
        ("ChatAnthropic", "claude-3-sonnet-20240229", "/v1/messages"),
        ("AzureChatOpenAI", "gpt-4o", "/openai/v1/responses"),
        ("ChatGoogleGenerativeAI", "gemini-2.0-flash", "/v1beta/models/gemini-2.0-flash"),
    ],
)
async def test_llm_config_chooses_the_provider(project, mock, name, model, path):
    providers = {
        each: {"baseUrl": mock.url, "apiKey": "key"} for each in ("openai", "anthropic", "azure", "gemini")
    }
    project.write("headrace.yaml", json.dumps({"providers": providers}))
    config = f"{{name: {name}, properties: {{model: {model}, temperature: 0.5, max_tokens: 567}}}}"
    agent = await project.open(chain(f"{{type: promptNode, name: p, llmConfig: {config}}}"))
    assert (await agent.invoke("start", "Hi")).response == "ok"
    assert mock.requests[0].path.startswith(path)
    assert "567" in json.dumps(mock.requests[0].body)


async def test_images_reach_prompts_and_a_tools_own_model_calls(project, mock):
    project.tools("""
        @tool
        def read(ctx: Context):
            return ctx.llm("Read it.", images=ctx.messages[0]["attachments"])

        @tool
        async def count(ctx: Context):
            return await ctx.llm("Count.", output_schema={"type": "array"})
    """)
    mock.script("A receipt.", "[1, 2]")
    tools = [f"{{type: tool, name: {name}, toolName: {name}}}" for name in ("read", "count")]
    agent = await project.open(chain(*tools, "{type: promptNode, name: p}"))
    run = await agent.invoke("start", {"message": "Look", "attachments": ["data:image/png;base64,/wA="]})
    assert ["data:image/png;base64,/wA=" in json.dumps(request.body) for request in mock.requests] == [
        True,
        False,
        True,
    ]
    assert [text for role, text in mock.requests[2].messages if role == "tool"] == ["A receipt.", "[1,2]"]
    assert (await agent.trace(run.id))["tokens"] == 45


async def test_pinned_arguments_need_no_model_and_memory_is_checked(project, mock):
    project.settings("memory: {total: {type: number, default: 0}, other: {type: string, default: kept}}")
    project.tools("@tool\ndef put(name: str, value): return ToolResult(memory={name: value})")
    pinned = "{name: '{{input.name}}', value: '{{input.value}}'}"
    agent = await project.open(chain(f"{{type: tool, name: t, toolName: put, parameters: {pinned}}}"))

    def put(name, value):
        return agent.invoke("start", {"name": name, "value": value}, session_id="s")

    assert (await put("total", 5)).memory == {"total": 5, "other": "kept"}
    for run, told in (
        (await put("total", "x"), "not of type"),
        (await put("totl", 1), 'Did you mean "total"'),
    ):
        assert (told in run.error["message"], run.memory["total"]) == (True, 5)
    assert mock.requests == []


async def test_a_sync_tool_never_blocks_other_runs(project):
    project.tools("""
        import threading
        everyone = threading.Barrier(60, timeout=30)

        @tool
        def meet():
            return everyone.wait()
    """)
    agent = await project.open(chain("{type: tool, name: t, toolName: meet}"))
    runs = await asyncio.gather(*(agent.invoke("start") for _ in range(60)))
    assert sorted(run.output for run in runs) == list(range(60))


async def test_handlers_hear_of_triggers_messages_errors_and_the_turns_end(project, mock):
    project.tools("""
        heard = []

        @on(Event.TRIGGER)
        async def qualify(event):
            if event.body == "spam":
                return TriggerResult(is_qualified=False)
            if event.body == "rewrite":
                return TriggerResult(memory={"from": event.name}, messages=["Rewritten"])

        @on(Event.AI_MESSAGE)
        def said(event):
            heard.append(event.message)
            raise ValueError("This harms no run.")

        @on(Event.ERROR)
        def failed(event):
            heard.append(event.code)

        @on(Event.TURN_END)
        def ended(event):
            heard.append(event.status)

        @tool(is_global=True)
        def unused(): ...
    """)
    agent = await project.open(chain("{type: promptNode, name: p}"))
    heard = agent.engine.toolbox.get("unused").function.__globals__["heard"]
    mock.script("Hello", Fail(401))
    assert (await agent.invoke("start", "spam")).status == "disqualified"
    assert (await agent.invoke("start", "rewrite")).memory == {"from": "start"}
    await agent.invoke("start", "plain")
    assert [request.messages for request in mock.requests] == [[("user", "Rewritten")], [("user", "plain")]]
    assert heard == ["disqualified", "Hello", "completed", "model_auth", "failed"]


async def test_tokens_nodes_and_tools_stream_through_python(collecting, mock):
    mock.script(Call("go_to_look-up", {"orderId": 7}), "Has shipped")
    events = [event async for event in collecting.stream("start", "It is 7", session_id="s")]
    assert [
        (event["type"], event.get("text") or event.get("name") or event.get("node")) for event in events
    ] == [
        ("accepted", None),
        ("node", "start"),
        ("node", "look-up"),
        ("tool", "lookupOrder"),
        ("node", "confirm"),
        ("token", "Has "),
        ("token", "shipped"),
        ("message", "Has shipped"),
        ("done", None),
    ]
    assert events[-1]["run"].status == "completed"


async def test_twenty_messages_in_one_session_take_turns(project):
    count = "{type: set, name: count, memory: {seen: '{{[...(memory.seen ?? []), input]}}'}}"
    agent = await project.open(chain("{type: delay, name: pause, duration: 2ms}", count))
    runs = await asyncio.gather(*(agent.invoke("start", n, session_id="s") for n in range(20)))
    assert runs[-1].memory == {"seen": list(range(20))}


async def test_a_trigger_can_be_spelled_as_a_webhook(project):
    await project.open("nodes: [{type: trigger, name: orders, triggerType: webhook}]")
    assert (await project.http.post("/webhook/orders")).json()["status"] == "completed"
