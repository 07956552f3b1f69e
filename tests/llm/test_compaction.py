"""A history is sent as it was until it passes a limit. The trace shows whatever is cut."""

from itertools import pairwise

import pytest

from tests.llm import flows
from tests.llm.flows import say
from tests.mock_models import Call, Fail

LOOK = "@tool\ndef look(length: int): return 'r' * length"
OVERFLOW = Fail(400, "This model's maximum context length is 100 tokens.")


def look_as_asked(request):
    role, text = request.messages[-1]
    return Call("look", {"length": int(text)}) if role == "user" else "Done."


def results(request):
    return [len(text) for role, text in request.messages if role == "tool"]


async def last_step(project, mock, response):
    """Also checks that the trace can show the latest request as it was sent."""
    trace = await flows.trace_of(project, response)
    shown = await project.api("GET", f"/runs/{trace['id']}/prompt", effect=trace["effects"][-1]["key"])
    assert [(m["role"], m["content"]) for m in shown.json()["messages"]] == mock.requests[-1].messages
    return trace["steps"][-1]


@pytest.mark.parametrize("flow", [flows.agent, flows.conversation])
async def test_results_stay_whole_until_the_ceiling_and_then_shorten_in_one_step(project, mock, flow):
    project.tools(LOOK)
    mock.answer = look_as_asked
    await project.open(flow("tools: [look]"))
    steps = [await last_step(project, mock, await say(project, "30000")) for _ in range(7)]
    assert results(mock.requests[7]) == [30_000] * 4
    assert [length > 5000 for length in results(mock.requests[-1])] == [False] * 4 + [True] * 3
    assert [step.get("shortenedResults") for step in steps] == [None] * 4 + [4] * 3
    assert not any("leftOutTurns" in step for step in steps)
    rewrites = [a.messages != b.messages[: len(a.messages)] for a, b in pairwise(mock.requests)]
    assert sum(rewrites) == 1
    assert (await flows.stored_messages(project)).count("r" * 30_000) == 7


async def test_a_small_context_shortens_results_before_it_loses_turns(project, mock):
    project.tools(LOOK)
    mock.answer = lambda request: OVERFLOW if sum(results(request)) > 40_000 else look_as_asked(request)
    await project.open(flows.agent("tools: [look]"))
    await say(project, "30000")
    step = await last_step(project, mock, await say(project, "30000"))
    assert (step["shortenedResults"], len(results(mock.requests[-1]))) == (1, 2)
    await project.crash()
    before = len(mock.requests)
    await say(project, "1")
    assert len(mock.requests) == before + 2


async def test_a_huge_result_of_this_turn_is_shortened_with_a_note(project, mock):
    project.tools(LOOK)
    mock.answer = look_as_asked
    await project.open(flows.agent("tools: [look]"))
    step = await last_step(project, mock, await say(project, "300000"))
    assert results(mock.requests[-1])[0] < 201_000 and "shortened" in step["note"]


async def test_a_window_says_what_it_leaves_out(project, mock):
    await project.open(flows.agent(memory="memoryType: window, windowSize: 2"))
    steps = [await last_step(project, mock, await say(project, f"Turn {n}")) for n in range(5)]
    assert [step.get("leftOutTurns") for step in steps] == [None, None, None, 1, 2]
    assert "outside the window" in steps[-1]["note"]


@pytest.mark.parametrize("flow", [flows.agent, flows.conversation])
async def test_a_result_that_overflows_the_context_is_shortened_and_the_history_stays(project, mock, flow):
    project.tools(LOOK)
    mock.answer = lambda request: OVERFLOW if sum(results(request)) > 30_000 else look_as_asked(request)
    await project.open(flow("tools: [look]"))
    await say(project, "10")
    step = await last_step(project, mock, await say(project, "100000"))
    assert (step["shortenedResults"], step["resultLength"], step.get("leftOutTurns")) == (1, 25_000, None)
    await say(project, "20000")
    assert [length // 1000 for length in results(mock.requests[-1])] == [0, 4, 20]


async def test_a_fallbacks_small_context_does_not_cut_the_history_for_good(project, mock):
    def answer(request):
        if request.body["model"] == "big":
            return Fail(400) if request.messages[-1][1] == "Turn 3" else "Yes."
        return OVERFLOW if len(request.messages) > 3 else "Yes."

    mock.answer = answer
    await project.open(flows.agent("model: [mock:big, mock:small]"))
    steps = [await last_step(project, mock, await say(project, f"Turn {n}")) for n in range(5)]
    assert ["leftOutTurns" in step for step in steps] == [False, False, False, True, False]
