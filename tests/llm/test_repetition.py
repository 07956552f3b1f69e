"""An agent goes on while it makes progress, and stops when it repeats itself."""

from itertools import count, cycle

import pytest

from tests.llm import flows
from tests.mock_models import Call

TOOLS = """
import uuid

@tool
def page(number: int, size: int = 1): return f"Page {number}"

@tool
def pay(): return str(uuid.uuid4())
"""


async def turn(project, flow):
    project.tools(TOOLS)
    return await (await project.open(flow)).invoke("hook", {"user": "alex", "message": "Go"})


@pytest.mark.parametrize("flow", [flows.agent, flows.conversation])
async def test_thirty_steps_with_some_repeats_finish(project, mock, flow):
    mock.script(*(Call("page", {"number": n // 3}) for n in range(30)), "Read.")
    assert (await turn(project, flow("tools: [page]"))).response == "Read."


@pytest.mark.parametrize(
    ("answers", "settings", "calls", "said"),
    [
        ([Call("page", {"number": 1, "size": 2}), Call("page", {"size": 2, "number": 1})], "", 5, "(page)"),
        ([Call("page", {"number": 1}), Call("page", {"number": 2})], "", 9, "repeating"),
        ([Call("missing")], "", 5, "repeating"),
        ([Call("pay")], "", 11, "(pay)"),
        ([Call("page", {"number": 1})], "maxRepeats: 7", 9, "maxRepeats"),
        (["Not JSON."], "outputSchema: {type: object}", 5, "not usable"),
    ],
)
async def test_a_model_that_goes_round_in_circles_is_stopped(project, mock, answers, settings, calls, said):
    circle = cycle(answers)
    mock.answer = lambda _: next(circle)
    run = await turn(project, flows.agent(f"tools: [page, pay], {settings}"))
    assert (len(mock.requests), run.response) == (calls, None)
    assert said in run.error["message"]


async def test_three_tries_with_the_same_thought_between_them_are_allowed(project, mock):
    mock.script(*[Call("page", {"number": 1}), Call("page", {"number": 2})] * 3, "Read.")
    assert (await turn(project, flows.agent("tools: [page]"))).response == "Read."


async def test_progress_has_a_limit_too(project, mock):
    numbers = count()
    mock.answer = lambda _: Call("page", {"number": next(numbers)})
    run = await turn(project, flows.agent("tools: [page]"))
    assert (run.error["code"], len(mock.requests)) == ("max_iterations", 50)


async def test_a_new_call_after_the_last_repeat_still_runs(project, mock):
    mock.script(*[Call("page", {"number": 1})] * 4, Call("page", {"number": 2}), "Read.")
    assert (await turn(project, flows.agent("tools: [page]"))).response == "Read."
