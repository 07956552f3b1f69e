import re

import pytest

from tests.importers.conftest import told


def workflow(nodes, edges, style="inline"):
    """Nodes are (label, type, parameters), and edges are (source, target, handle or condition)."""
    snake = {"systemMessage": "system_message", "sessionId": "session_id", "responseBody": "response_body"}
    stored = {
        label: {snake.get(key, key): value for key, value in given.items()} for label, _, given in nodes
    }
    return {
        "name": "main",
        "nodes": [
            {
                "id": label,
                "type": type,
                "position": {"x": 0, "y": 0},
                "data": {"label": label} | (given if style == "inline" else {}),
            }
            for label, type, given in nodes
        ],
        "edges": [
            {"source": source, "target": target}
            | ({"targetHandle": f"input-{how}"} if isinstance(how, str) else {"data": {"condition": how}})
            for source, target, how in edges
        ],
        "nodeParameters": {
            "apart": stored,
            "nested": {id: {"parameters": each} for id, each in stored.items()},
        }.get(style),
    }


CHAT = [
    ("Webhook Trigger", "webhookTrigger", {"path": "chat"}),
    (
        "AI Agent",
        "aiAgent",
        {"prompt": "{{webhooktrigger.json.text}}{{Other.text}}", "systemMessage": "Be brief."},
    ),
    ("Memory", "simpleMemory", {"sessionId": "{{webhookTrigger.body.user}}", "windowSize": "4"}),
    ("Reply", "webhookResponse", {"responseBody": '{"answer": "{{aiagent.response}}"}'}),
]
CHAT_EDGES = [
    ("Webhook Trigger", "AI Agent", "main"),
    ("Memory", "AI Agent", "memory"),
    ("AI Agent", "Reply", "main"),
]


@pytest.mark.parametrize("style", ["inline", "apart", "nested"])
async def test_a_webhook_agent_answers_and_remembers_each_caller(project, imported, mock, style):
    assert imported(workflow(CHAT, CHAT_EDGES, style)).report.share == 1
    await project.open()
    mock.answer = lambda request: f'"{len(request.messages)}"'
    answers = [
        (await project.http.post("/webhook/chat", json={"user": user, "text": "Hi"})).json() for user in "aab"
    ]
    assert answers == [{"answer": '"1"'}, {"answer": '"3"'}, {"answer": '"1"'}]
    assert (mock.requests[0].system, mock.requests[0].messages[0][1]) == ("Be brief.", "Hi")


async def test_an_export_without_parameters_still_chats(project, imported, mock):
    nodes = [
        ("Chat", "chatTrigger", {}),
        ("Agent", "chatAgent", {}),
        ("Search", "webSearchTool", {}),
        ("Skill", "masterSkill", {}),
    ]
    bundle = imported(
        workflow(
            nodes, [("Chat", "Agent", "main"), ("Search", "Agent", "tools"), ("Skill", "Agent", "skill")]
        )
    )
    assert "without skill" in told(bundle, "difference")
    assert (await (await project.open()).invoke("chat", "Hello")).response == "ok"
    assert (mock.requests[0].messages[0][1], [*mock.requests[0].tools]) == ("Hello", ["search"])


async def test_data_flows_through_a_request_a_timer_and_a_script_that_runs_once(project, imported, site):
    nodes = [
        ("Start", "start", {"initialData": '{"n": 2}'}),
        ("Fetch", "httpRequest", {"url": site.url + "/{{start.n}}", "headers": '{"X-Tag": "{{start.n}}"}'}),
        ("Wait", "timer", {"duration": 0.01, "unit": "seconds"}),
        (
            "Script",
            "javascriptExecutor",
            {"code": "output = [input_data.httpRequest.data.ok, input_data.timer.n];"},
        ),
        ("Log", "console", {"logMode": "field", "fieldPath": "output"}),
    ]
    edges = [
        (*pair.split(), "main")
        for pair in ("Start Fetch", "Start Wait", "Fetch Script", "Wait Script", "Script Log")
    ]
    imported(workflow(nodes, edges))
    agent = await project.open()
    trace = await agent.trace((await agent.invoke("start")).id)
    assert [step["value"] for step in trace["steps"] if step["node"] == "log"] == [[True, 2]]
    assert (site.received[0].path, site.received[0].headers["x-tag"]) == ("/2", "2")


async def test_every_edge_whose_condition_holds_fires(project, imported):
    holding = [
        ("n", "eq", 5), ("n", "neq", "5"), ("n", "gt", "4"), ("text", "gte", 10), ("tags", "contains", "a"),
        ("text", "not_contains", "x"), ("tags.0", "exists", None), ("no.such", "not_exists", None),
        ("none", "is_empty", None), ("n", "is_not_empty", None), ("text", "matches", r"^\d+$"), ("n", "in", [5]),
        ("n", "not_in", [6]), ("text", "starts_with", 1), ("text", "ends_with", "2"), ("tags", "is_array", None),
    ]  # fmt: skip
    failing = [("n", "lt", 5), ("gone", "lte", 1), ("gone", "contains", "a"), ("tags", "is_empty", None)]
    tests = {
        f"c{at}": dict(zip(("field", "operator", "value"), each, strict=True))
        for at, each in enumerate(holding + failing)
    }
    nodes = [("Start", "start", {}), *((name, "console", {}) for name in tests)]
    imported(workflow(nodes, [("Start", name, test) for name, test in tests.items()]))
    agent = await project.open()
    run = await agent.invoke("start", {"n": 5, "text": "12", "tags": ["a"], "none": {}})
    assert tests.keys() & (await agent.trace(run.id))["path"] == set([*tests][: len(holding)])


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        ({}, 5),
        ({"maxIterations": 12}, 12),
        ({"max_iterations": "200"}, 200),
        ({"options": {"maxIterations": 3}}, 3),
    ],
)
def test_an_agent_keeps_its_own_limit_of_iterations(imported, given, limit):
    bundle = imported(workflow([CHAT[0], ("AI Agent", "aiAgent", given)], CHAT_EDGES[:1]))
    assert re.search(r"maxIterations: (\d+)", bundle.files["flows/main.yaml"])[1] == str(limit)


def test_schedules_models_and_keys(imported):
    nodes = [
        (
            "Cron",
            "cronScheduler",
            {"frequency": "weeks", "weekday": "2", "weekly_time": "07:30", "timezone": "Asia/Tokyo"},
        ),
        ("Ask", "groqChatModel", {"model": "llama", "prompt": "Hi", "api_key": "hidden-key"}),
    ]
    bundle = imported(workflow(nodes, [("Cron", "Ask", "main")]))
    text = bundle.files["flows/main.yaml"]
    assert '"30 7 * * 2"' in text
    assert "groq:llama" in text
    assert "hidden" not in text
    assert (bundle.secrets, [*bundle.settings["providers"]]) == ({"groq": "hidden-key"}, ["groq"])


async def test_long_ids_and_small_units_keep_their_value_and_nothing_is_dropped_unsaid(project, imported):
    id = 1234567890123456789
    nodes = [
        ("Start", "start", {"initialData": f'{{"id": {id}}}'}),
        ("Wait", "timer", {"duration": 5, "unit": "milliseconds", "jitter": 2, "format": "json"}),
    ]
    bundle = imported(workflow(nodes, [("Start", "Wait", {"field": "id", "operator": "eq", "value": id})]))
    assert "wait: These parameters are left out: jitter." in told(bundle, "difference")
    assert 'duration: "5ms"' in bundle.files["flows/main.yaml"]
    agent = await project.open()
    run = await agent.invoke("start")
    assert (run.output, (await agent.trace(run.id))["path"][-1]) == ({"id": id}, "wait")
