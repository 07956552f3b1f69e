"""Summaries of long histories, and facts about customers."""

import pytest

from tests.mock_models import Call, Fail

SUMMARISING = """
    nodes:
      - {type: trigger, name: ask}
      - {type: aiAgent, name: agent, prompt: "{{input.text}}"}
      - {type: simpleMemory, name: history, sessionId: room, memoryType: summary, windowSize: 2%s}
    edges:
      - {source: ask, target: agent}
      - {source: history, target: agent, type: memory}
"""
REMEMBERING = """
    nodes:
      - {type: trigger, name: ask}
      - {type: aiAgent, name: agent, prompt: "{{input}}"}
      - {type: simpleMemory, name: history}
      - {type: customerMemory, name: facts%s}
    edges:
      - {source: ask, target: agent}
      - {source: facts, target: agent, type: memory}
      - {source: history, target: agent, type: memory}
"""
GREETING = """
    nodes:
      - {type: webhookTrigger, name: visit}
      - {type: say, name: greet, text: "Size {{customer.memory.size ?? 'unknown'}}."}
      - {type: trigger, name: talk}
      - {type: promptNode, name: help}
      - {type: customerMemory, name: known}
    edges:
      - {source: visit, target: greet}
      - {source: talk, target: help}
      - {source: known, target: help, type: memory}
"""


def is_summary(request):
    return "You keep the summary" in request.system


def answer_or_summarise(request):
    """A summary lists each `wordN` that it was given."""
    words = (word for word in request.messages[-1][1].split() if word.startswith("word"))
    return " ".join(words) if is_summary(request) else "ok"


def sent(mock):
    return " ".join(text for _, text, *_ in mock.requests[-1].messages)


async def test_older_turns_are_summarised_in_steps_and_nothing_is_left_out(project, mock):
    mock.answer = answer_or_summarise
    agent = await project.open(SUMMARISING % "")
    for number in range(9):
        run = await agent.invoke("ask", {"text": f"word{number}"})
        assert [word for word in sent(mock).split() if word.startswith("word")] == [
            f"word{n}" for n in range(number + 1)
        ]
        if number == 5:
            agent = await project.crash()
    assert sum(map(is_summary, mock.requests)) == 3
    assert (await agent.trace(run.id))["steps"][-1]["summarisedTurns"] == 6
    [history] = (await project.api("GET", "/sessions/room")).json()["items"]
    assert len(history["messages"]) == 18
    await project.api("DELETE", "/sessions/room")
    await agent.invoke("ask", {"text": "new"})
    assert sent(mock) == "new"


async def test_turns_that_pass_the_length_are_summarised_sooner(project, mock):
    mock.answer = answer_or_summarise
    agent = await project.open(
        SUMMARISING.replace("windowSize: 2", "windowSize: 50") % ", maxHistoryLength: 300"
    )
    for number in range(8):
        await agent.invoke("ask", {"text": f"word{number} {'x' * 100}"})
    assert all(f"word{number}" in sent(mock) for number in range(8))
    assert len(sent(mock)) < 700


async def test_a_summary_that_fails_does_not_fail_the_turn(project, mock):
    mock.answer = lambda request: Fail(400, "No.") if is_summary(request) else "ok"
    agent = await project.open(SUMMARISING % "")
    for number in range(5):
        run = await agent.invoke("ask", {"text": f"word{number}"})
    assert (run.response, "word0" in sent(mock)) == ("ok", True)
    assert "tried again next turn" in (await agent.trace(run.id))["steps"][-1]["note"]


async def test_an_erased_customers_words_leave_a_shared_summary(project, mock):
    mock.answer = answer_or_summarise
    agent = await project.open(SUMMARISING % "")
    for number in range(6):
        await agent.invoke("ask", {"text": f"word{number}"}, session_id="gone" if number == 0 else "stays")
    await agent.customers.erase("gone")
    await agent.invoke("ask", {"text": "last"}, session_id="stays")
    assert ("word0" in sent(mock), "word1" in sent(mock)) == (False, True)


async def remember(agent, mock, name, value, customer="a"):
    mock.script(Call("remember", {"name": name, "value": value}), "Noted.")
    await agent.invoke("ask", "Hello", customer=customer)
    return mock.requests[-1].messages[-1][1]


async def test_facts_reach_other_flows_and_no_other_customer(project, mock):
    project.flow(GREETING, "greeting")
    agent = await project.open(REMEMBERING % "")
    assert await remember(agent, mock, "size", 42) == "Kept."
    await remember(agent, mock, "Size", 43)
    agent = await project.crash()
    assert (await agent.invoke("visit", customer="a")).response == "Size 43."
    assert (await agent.invoke("visit", customer="b")).response == "Size unknown."
    named = await project.http.post("/webhook/visit", json={"sessionId": "a"})
    assert named.json()["response"] == "Size unknown."
    await agent.invoke("talk", "Hello", customer="a")
    assert '{"size":"43"}' in f"{mock.requests[-1].system} {sent(mock)}"
    await agent.invoke("talk", "Hello")
    assert not mock.requests[-1].tools
    assert await remember(agent, mock, "size", "") == "Forgotten."
    assert (await agent.invoke("visit", customer="a")).response == "Size unknown."


async def test_staff_see_correct_and_erase_facts_and_a_model_cannot_undo_that(project, mock):
    agent = await project.open(REMEMBERING % "")

    async def facts(method="GET", json=None, **query):
        reply = await project.api(method, "/customer-memory/a", json, **query)
        return [(each["name"], each["value"], each["author"]) for each in reply.json()["items"]]

    await remember(agent, mock, "tier", "gold")
    await remember(agent, mock, "city", "Porto")
    assert await facts("PUT", {"name": "Tier", "value": "basic"}) == [
        ("city", "Porto", "model"),
        ("tier", "basic", "staff"),
    ]
    assert "only they can change it" in await remember(agent, mock, "TIER", "gold")
    assert await facts("DELETE", name="city") == [("tier", "basic", "staff")]
    assert [row["value"] for row in (await agent.customers.export("a"))["facts"]] == ["basic"]
    await agent.customers.erase("a")
    assert await facts() == []


@pytest.mark.parametrize(
    ("fields", "name", "value", "refusal"),
    [(", fields: {size: Shoe size}", "tier", "gold", "wrong"), ("", "note", "x" * 1001, "1,000 characters")],
)
async def test_a_model_keeps_only_what_the_flow_allows(project, mock, fields, name, value, refusal):
    agent = await project.open(REMEMBERING % fields)
    assert refusal in await remember(agent, mock, name, value)
    assert (await project.api("GET", "/customer-memory/a")).json()["items"] == []


@pytest.mark.slow
async def test_the_command_line_corrects_a_fact(project):
    project.flow(REMEMBERING % "")
    assert "Porto" in (await project.command("customers", "memory", "tg:1", "city", "Porto")).out
    assert (
        "Nothing is known" in (await project.command("customers", "memory", "tg:1", "city", "--forget")).out
    )


async def test_facts_that_one_reply_keeps_are_all_seen_by_the_next_node(project, mock):
    flow = (REMEMBERING % "").replace(
        "    edges:",
        '      - {type: say, name: known, text: "{{customer.memory}}"}\n'
        "    edges:\n      - {source: agent, target: known}",
    )
    agent = await project.open(flow)
    facts = [("size", "42"), ("colour", "red"), ("Size", "43")]
    mock.script([Call("remember", {"name": name, "value": value}) for name, value in facts], "Noted.")
    assert (await agent.invoke("ask", "Hello", customer="a")).response == '{"colour":"red","size":"43"}'
