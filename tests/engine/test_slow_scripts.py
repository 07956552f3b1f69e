import asyncio

import pytest

from headrace.engine import ids
from headrace.engine.result_waiters import is_settled, is_stored

SPIN = "(s => { const end = Date.now() + 1000 * s; while (Date.now() < end); return s })(input.seconds)"
FLOW = f"""
    nodes:
      - {{type: trigger, name: template}}
      - {{type: set, name: spin, values: {{spun: "{{{{ {SPIN} + (memory.added ?? 0) }}}}"}}}}
      - {{type: trigger, name: condition}}
      - {{type: set, name: held, values: {{spun: "{{{{input.seconds}}}}"}}}}
    edges:
      - {{source: template, target: spin}}
      - {{source: condition, target: held, condition: "0 < {SPIN}"}}
"""


@pytest.fixture(autouse=True)
def everything_is_slow(monkeypatch):
    monkeypatch.setattr("headrace.common.limits.QUICK_SCRIPT_SECONDS", -1)


@pytest.mark.parametrize("trigger", ["template", "condition"])
async def test_once_an_expression_has_proved_slow_others_go_on_while_it_runs(project, trigger):
    agent = await project.open(FLOW)
    engine = agent.engine
    assert engine.start(engine.trigger(trigger), {"seconds": 0.01}).status == "completed"
    run = engine.start(engine.trigger(trigger), {"seconds": 0.2})
    await asyncio.sleep(0)
    assert run.status == "running"
    assert (await engine.result(run.id, is_settled)).output["spun"] == 0.2


async def test_a_slow_expression_fails_as_a_quick_one_does(project):
    agent = await project.open(FLOW)
    first, second = [await agent.invoke("template", None) for _ in range(2)]
    assert first.error["code"] == "script_error"
    assert second.error == first.error


async def test_an_outcome_is_not_used_if_what_it_read_has_changed(project):
    agent = await project.open(FLOW)
    await agent.invoke("template", {"seconds": 0})
    engine = agent.engine
    run = engine.start(engine.trigger("template"), {"seconds": 0.1})
    await asyncio.sleep(0)
    run.session.remember({"added": 5})
    assert (await engine.result(run.id, is_settled)).output["spun"] == 5.1


SIBLINGS = f"""
    nodes:
      - {{type: trigger, name: go}}
      - {{type: set, name: first, memory: {{spun: "{{{{ {SPIN} }}}}"}}}}
      - {{type: set, name: second, values: {{seen: "{{{{ memory.spun ?? 'nothing' }}}}"}}}}
    edges: [{{source: go, target: first}}, {{source: go, target: second}}]
"""


async def test_steps_keep_their_order_once_an_expression_has_proved_slow(project):
    agent = await project.open(SIBLINGS)
    for _ in range(2):
        result = await agent.invoke("go", {"seconds": 0})
        assert result.output == {"seconds": 0, "seen": 0}
        assert (await agent.trace(result.id))["path"] == ["go", "first", "second"]


async def test_a_run_that_is_cancelled_meanwhile_does_not_take_the_step(project):
    agent = await project.open(SIBLINGS)
    await agent.invoke("go", {"seconds": 0})
    run = agent.engine.start(agent.engine.trigger("go"), {"seconds": 0.1})
    await agent.cancel(ids.show(run.id))
    result = await agent.engine.result(run.id, is_settled)
    assert (result.status, result.memory) == ("cancelled", {})


async def test_a_crash_meanwhile_loses_no_step(project):
    agent = await project.open(SIBLINGS)
    await agent.invoke("go", {"seconds": 0})
    run = agent.engine.start(agent.engine.trigger("go"), {"seconds": 0.2})
    assert (await agent.engine.result(run.id, is_stored)).status == "running"
    agent = await project.crash()
    assert (await agent.engine.result(run.id, is_settled)).output["seen"] == 0.2
