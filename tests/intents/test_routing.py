"""Routing by examples, with the real embedding model."""

import asyncio

import pytest

from headrace.common import extras
from headrace.intents.matching import Matcher
from tests.mock_models import Answer, Call
from tests.processes import until

pytestmark = pytest.mark.slow

DESK = """
nodes:
  - {type: trigger, name: start}
  - {type: junction, name: route}
  - {type: say, name: hours, text: Nine to five.}
  - {type: say, name: password, text: Use the reset link.}
  - {type: say, name: other, text: Pardon?}
edges:
  - {source: start, target: route}
  - source: route
    target: hours
    prompt: They ask when we are open.
    examples: [When are you open?, What are your opening hours?, What time do you close?, Are you open on Sunday?]
  - source: route
    target: password
    prompt: They cannot sign in.
    examples: [I forgot my password, I cannot log in, How do I reset my password?, My login does not work, ลืมรหัสผ่าน]
  - {source: route, target: other, condition: else}
"""
CLEAR = "what time are you open on saturday?"


async def routed(project, message):
    """The route's step in the trace."""
    run = await project.agent.invoke("start", {"message": message})
    steps = (await project.api("GET", f"/runs/{run.id}")).json()["steps"]
    return next(step for step in steps if step["kind"] == "route")


async def test_a_clear_match_needs_no_model_and_the_trace_says_why(project, mock):
    await project.open(DESK)
    step = await routed(project, CLEAR)
    assert (step["to"], step["chosenBy"]) == ("hours", "examples")
    assert 'The nearest example is "What are your opening hours?"' in step["note"]
    for message in ("Help, I have lost my password!", "ลืมรหัสผ่าน"):
        assert (await routed(project, message))["to"] == "password"
    assert mock.requests == []


async def test_anything_else_goes_to_the_model_as_it_would_without_examples(project, mock):
    await project.open(DESK)
    unclear = [
        "Do you sell gift cards?",
        "Where is your shop?",
        "How do I delete my account?",
        "When are you open? Also, I forgot my password.",
        "ร้านเปิดกี่โมง",
        "👍",
        "",
        "When are you open? " * 100,
    ]
    for message in unclear:
        mock.script(Call("none"))
        step = await routed(project, message)
        assert (message, step["to"], step["chosenBy"]) == (message, "other", "model")
    assert len({str(request.body["tools"]) for request in mock.requests}) == 1
    assert "opening hours" not in str(mock.requests[0].body)


async def test_a_negation_is_left_to_the_model_unless_the_edge_has_one(project, mock):
    await project.open(DESK.replace("Are you open on Sunday?", "Cancel my plan, I want to cancel"))
    for message in ("I do not want to cancel", "Don\u2019t cancel my plan", "dont cancel my plan"):
        mock.script(Call("none"))
        step = await routed(project, message)
        assert (message, step["to"], step["chosenBy"]) == (message, "other", "model")
    assert "negation" in step["note"]
    assert (await routed(project, "I can't log in"))["chosenBy"] == "examples"


async def test_a_negated_request_starts_no_action(project, mock, site):
    await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: say, name: ask, text: "Which order?", humanInTheLoop: true}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}"}}
        edges:
          - {{source: start, target: ask, prompt: They want a refund., examples: [I want a refund, Refund me]}}
          - {{source: ask, target: pay, prompt: They give an order number.}}
    """)
    for message in ("I do not want a refund", "I want a refund"):
        mock.script(Call("none"))
        step = await routed(project, message)
        assert (step["chosenBy"], step.get("to")) == ("model", None)
    assert 'can lead to "pay"' in step["note"] and site.received == []


async def test_the_answer_to_a_question_is_matched_and_not_what_a_node_emitted(project, mock):
    flow = DESK.replace(
        "{type: junction, name: route}",
        "{type: say, name: route, text: I forgot my password, humanInTheLoop: true, canStayOnNode: true}",
    )
    agent = await project.open(flow)
    await agent.invoke("start", "I cannot log in", session_id="s")
    assert (await agent.invoke("start", CLEAR, session_id="s")).response == "Nine to five."
    assert mock.requests == []


async def test_a_loop_does_not_take_the_same_edge_for_ever(project, mock):
    agent = await project.open(DESK + "  - {source: hours, target: route}\n")
    mock.script(Call("none"))
    assert (await agent.invoke("start", CLEAR)).response == "Nine to five.\n\nPardon?"


async def test_each_item_of_a_batch_is_its_own_message(project, mock):
    flow = DESK.replace(
        "  - {source: start, target: route}",
        "  - {source: start, target: each}\n  - {source: each, target: route, port: item}",
    ).replace("nodes:", 'nodes:\n  - {type: forEach, name: each, items: "{{input.mails}}"}')
    agent = await project.open(flow)
    run = await agent.invoke("start", {"message": CLEAR, "mails": ["I cannot log in", {"message": CLEAR}]})
    assert run.output["results"] == [{"response": "Use the reset link."}, {"response": "Nine to five."}]


async def test_a_restart_does_not_match_again(project, mock, monkeypatch):
    agent = await project.open(DESK)
    mock.script(Answer(stall_after=0), Call("go_to_password"))
    asking = asyncio.create_task(agent.invoke("start", "Do you sell gift cards?"))
    await until(lambda: mock.requests)
    await agent.engine.journal.commit()
    [run] = (await project.api("GET", "/runs")).json()["items"]
    asking.cancel()

    async def always_hours(*_):
        return {"edge": 0, "reason": "", "nearest": []}

    monkeypatch.setattr(Matcher, "match", always_hours)
    assert (await (await project.crash()).result(run["id"])).response == "Use the reset link."


async def test_a_deploy_changes_the_examples(project, mock):
    agent = await project.open(DESK)
    assert (await routed(project, CLEAR))["to"] == "hours"
    project.flow(DESK.replace("target: hours", "target: other"))
    await agent.deploy()
    assert (await routed(project, CLEAR))["to"] == "other"
    project.flow(DESK.replace("When are you open?,", "Do you sell gift cards?,"))
    await agent.deploy()
    assert (await routed(project, "do you sell any gift cards"))["to"] == "hours"


async def test_without_the_embedding_model_the_language_model_routes(project, mock, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    await project.open(DESK)
    mock.script(Call("go_to_hours"))
    step = await routed(project, CLEAR)
    assert (step["to"], step["chosenBy"]) == ("hours", "model") and '"knowledge" extra' in step["note"]
    assert (await routed(project, "i cannot log in."))["chosenBy"] == "examples"
