"""What a caller can make a model read is bounded, and nothing stored is lost."""

import pytest

from headrace.store.rows import TurnRow
from tests.llm import flows
from tests.llm.flows import say
from tests.mock_models import Call

EVERY_FLOW = [flows.agent, flows.chat_model, flows.conversation, flows.routing]
WITH_HISTORY = [lambda limit="": flows.agent(memory=limit), flows.conversation]


def length(request):
    return sum(len(text) for _, text in request.messages)


@pytest.mark.parametrize("flow", EVERY_FLOW)
async def test_a_long_message_is_refused_and_the_conversation_goes_on(project, mock, flow):
    await project.open(flow())
    await say(project, "Before")
    refused = await say(project, "x" * 500_001)
    assert (refused.status_code, len(mock.requests)) == (400, 1)
    assert "500,001 characters" in refused.json()["error"] and "maxMessageLength" in refused.json()["error"]
    await project.crash()
    assert (await say(project, "After")).status_code == 200
    assert length(mock.requests[-1]) < 100 > sum(map(len, await flows.stored_messages(project)))
    assert (await say(project, "x" * 500_000)).status_code == 200


@pytest.mark.parametrize("flow", EVERY_FLOW)
async def test_the_limit_can_be_lowered_and_raised(project, mock, flow):
    await project.open(flow("maxMessageLength: 10"))
    assert (await say(project, "x" * 11)).status_code == 400
    await project.open(flow("maxMessageLength: 600000"))
    assert (await say(project, "x" * 600_000)).status_code == 200
    assert mock.requests[0].messages == [("user", "x" * 600_000)]


async def test_retrying_a_refused_run_does_not_answer_without_the_message(project, mock):
    agent = await project.open(flows.conversation("maxMessageLength: 10"))
    run_id = (await say(project, "x" * 11)).json()["runId"]
    await agent.retry(run_id)
    assert ((await agent.result(run_id)).error["code"], mock.requests) == ("bad_request", [])


@pytest.mark.parametrize("flow", [flows.agent, flows.conversation])
async def test_long_text_cannot_come_by_another_way(project, mock, flow):
    await project.open(flow('systemPrompt: "They are {{hook.body.name}}"'))
    by_field = await say(project, "Hi", name="x" * 600_000)
    fields = {"user": "alex", "message": "Hi", "name": "Alex"}
    by_file = await project.http.post("/webhook/chat", data=fields, files={"f": ("a.txt", b"x" * 600_000)})
    assert (by_field.status_code, by_file.status_code, mock.requests) == (400, 400, [])


async def test_the_limit_is_for_what_the_caller_sends_to_the_model(project, mock):
    await project.open(flows.agent().replace("hook.body.message}}", "hook.body.message.repeat(300000)}}"))
    assert (await say(project, "Hi")).status_code == 200
    await project.open(flows.agent(f"maxMessageLength: 10, systemPrompt: {'Be kind. ' * 9}"))
    assert (await say(project, "Hi", unused="x" * 600_000)).status_code == 200


@pytest.mark.parametrize("flow", WITH_HISTORY)
async def test_the_history_has_a_ceiling_that_moves_in_big_steps(project, mock, flow, monkeypatch):
    agent = await project.open(flow())
    for number in range(60):
        response = await say(project, f"{number:<5000}.")
    starts = {request.messages[0] for request in mock.requests}
    assert max(map(length, mock.requests)) <= 100_000 + 2 * 5001
    assert len(starts) <= 5 and {role for role, _ in starts} == {"user"}

    trace = await flows.trace_of(project, response)
    assert trace["steps"][-1]["leftOutTurns"] >= 40 and "maxHistoryLength" in trace["steps"][-1]["note"]
    shown = await project.api("GET", f"/runs/{trace['id']}/prompt", effect=trace["effects"][0]["key"])
    assert [(m["role"], m["content"]) for m in shown.json()["messages"]] == mock.requests[-1].messages
    assert len(await flows.stored_messages(project)) == 120

    agent, loaded = await project.crash(), []
    find = agent.engine.store.find

    async def counting(table, *key, **options):
        rows = await find(table, *key, **options)
        loaded.extend(rows if table is TurnRow else ())
        return rows

    monkeypatch.setattr(agent.engine.store, "find", counting)
    await say(project, "After a restart")
    assert mock.requests[-1].messages[0] in starts
    assert len(loaded) <= len(mock.requests[-1].messages)

    await project.open(flow("maxHistoryLength: 1000000"))
    await say(project, "All of it")
    assert len(mock.requests[-1].messages) == 123


@pytest.mark.parametrize("flow", WITH_HISTORY)
async def test_one_long_document_stays_while_the_user_asks_about_it(project, mock, flow):
    await project.open(flow())
    for message in ("x" * 400_000, "Who signed?", "When?", "Why?"):
        await say(project, message)
    assert len(mock.requests[-1].messages) == 7


@pytest.mark.parametrize("flow", WITH_HISTORY)
async def test_pictures_count_and_the_question_is_always_sent(project, mock, flow):
    await project.open(flow("maxHistoryLength: 1"))
    for number in range(4):
        await say(project, f"Picture {number}", photo={"data": "AAAA", "mediaType": "image/png"})
    assert str(mock.requests[-1].body).count("image/png") <= 2
    assert mock.requests[-1].messages[-1] == ("user", "Picture 3")


async def test_a_ceiling_never_parts_a_call_from_its_result(project, mock):
    project.tools("@tool\ndef look(): return 'r' * 50")
    mock.answer = lambda request: Call("look") if request.messages[-1][0] == "user" else "Done."
    await project.open(flows.agent("tools: [look]", "maxHistoryLength: 200"))
    for _ in range(8):
        await say(project, "Look")
    roles = [role for role, _ in mock.requests[-2].messages]
    assert len(roles) < 29 and roles == ["user", "assistant", "tool", "assistant"] * (len(roles) // 4) + [
        "user"
    ]
