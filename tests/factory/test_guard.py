import asyncio
import re

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from headrace.authoring.draft_service import DraftService
from headrace.common.errors import HeadraceError
from headrace.engine import ids
from headrace.engine.result_waiters import is_settled
from headrace.nodes.factory.guarding.history import History
from headrace.store import listings
from tests.mock_models import Call


def flow(guard="min: 150, max: 250, maxChange: 10, per: 1m, initial: 200", out="", more="", edges=""):
    return f"""
    nodes:
      - {{type: trigger, name: set}}
      - {{type: guard, name: limit, {guard}}}
      - {{type: mqttOut, name: out, topic: oven/setpoint, {out}}}
      {more}
    edges:
      - {{source: set, target: limit}}
      - {{source: limit, target: out}}
      {edges}
    """


def payloads(bench):
    return [each["payload"] for each in bench.sent]


async def ask(bench, *values):
    return [await bench.agent.invoke("set", {"value": value}) for value in values]


def failing(**how):
    def fail(effect):
        raise HeadraceError("broken", "It broke.", **how)

    return fail


async def test_only_finite_numbers_in_range_pass(bench):
    await bench.open(flow("min: 150, max: 250, onViolation: reject"))
    junk = [149.9, 251, None, True, "hot", "NaN", "1e999", "", [200], {"a": 200}, 10**400, "٢٠٠", b"200"]
    for result in await ask(bench, *junk):
        assert result.status == "completed" and result.output["reason"]
    assert (await bench.agent.invoke("set", {})).output["reason"] == "There is no value."
    await ask(bench, 150, 250.0, " 200 ")
    assert payloads(bench) == [150, 250, 200]


@pytest.mark.parametrize("junk", ["NaN", "Infinity", "-Infinity", "undefined", "input.a.b.c()"])
async def test_what_is_not_a_number_is_never_clamped(bench, junk):
    await bench.open(flow(f'value: "{{{{ 0 || {junk} }}}}", min: 0, max: 9, onViolation: clamp'))
    assert "reason" in (await ask(bench, 1))[0].output
    assert not bench.sent


async def test_small_steps_cannot_add_up_within_a_period_or_across_a_restart(bench):
    await bench.open(flow())
    *_, last = await ask(bench, 205, 210, 215)
    assert last.output["reason"] == "215 changes it too fast: it must be from 200 to 210."
    await bench.open(down_for=59)
    await ask(bench, 215, 199)
    await bench.wait(2)
    await ask(bench, 221, 220)
    assert payloads(bench) == [205, 210, 220]


async def test_the_last_value_binds_however_old_it_is(bench):
    await bench.open(flow("maxChange: 0.7, per: 1s, initial: 0.1"))
    await ask(bench, 0.8)
    await bench.wait(86400)
    await ask(bench, 2, 1.5)
    assert payloads(bench) == [0.8, 1.5]


async def test_a_failed_publish_does_not_count(bench):
    await bench.open(flow("maxChange: 10, initial: 200"))
    bench.outcome = failing()
    assert (await ask(bench, 210))[0].status == "failed"
    bench.outcome = lambda effect: None
    await ask(bench, 220, 190)
    assert payloads(bench) == [190]


async def test_a_publish_in_doubt_counts_both_ways(bench):
    await bench.open(flow("maxChange: 10, initial: 200"))
    bench.outcome = failing(cut_off=True)
    assert (await ask(bench, 210))[0].status == "uncertain"
    bench.outcome = lambda effect: None
    await ask(bench, 220, 190)
    await bench.open()
    await ask(bench, 220, 190, 205, 195)
    assert payloads(bench) == [205, 195]


async def test_a_retried_run_is_judged_again(bench):
    await bench.open(flow("maxChange: 10, initial: 200"))
    bench.outcome = failing()
    [failed] = await ask(bench, 210)
    bench.outcome = lambda effect: None
    await ask(bench, 190)
    await bench.agent.retry(failed.id)
    assert (await bench.agent.result(failed.id)).error["code"] == "rejected"
    assert payloads(bench) == [190]


async def test_a_reused_once_key_sends_nothing_and_so_counts_for_nothing(bench):
    await bench.open(flow("maxChange: 10, initial: 200", out='onceKey: "{{input.id}}"'))
    for id, value in [(1, 200), (1, 210), (2, 220), (3, 190)]:
        await bench.agent.invoke("set", {"id": id, "value": value})
    assert payloads(bench) == [200, 190]


async def test_values_that_come_together_are_judged_in_turn(bench):
    await bench.open(flow("maxChange: 10, initial: 200, onViolation: clamp"))
    results = await asyncio.gather(*(bench.agent.invoke("set", {"value": v}) for v in (300, 300, 0, 300)))
    assert {result.status for result in results} == {"completed"}
    assert payloads(bench) == [210, 220, 210, 220]


async def test_a_value_that_waited_for_approval_is_judged_again(bench, project):
    await bench.open("""
    nodes:
      - {type: trigger, name: set}
      - {type: guard, name: limit, maxChange: 10, initial: 200}
      - {type: approval, name: ok}
      - {type: mqttOut, name: out, topic: oven/setpoint}
    edges: [{source: set, target: limit}, {source: limit, target: ok}, {source: ok, target: out}]
    """)
    await ask(bench, 210, 190)
    for row in reversed(await listings.approvals(bench.agent.database, 9, before=None, status="pending")):
        await bench.agent.decide(ids.show(row.id), True)
        await bench.wait(0)
    assert payloads(bench) == [210]


@pytest.mark.parametrize(
    ("value", "payload", "given", "sent"),
    [
        ('"{{input.payload.set}}"', "", {"payload": {"set": 999, "zone": 1}}, {"set": 250, "zone": 1}),
        ('"{{input.set}}"', 'payload: {t: "{{input.set}}"}', {"set": 999}, {"t": 250}),
        ('"{{input.set}}"', "", {"set": 200, "payload": 999}, 200),
        ("null", "", {"value": 200, "payload": 999}, 200),
        ("null", "", {"payload": "999"}, 250),
        ("null", "", 999, 250),
        ('"{{input.payload * 2}}"', "", {"payload": 999}, 250),
        ('"{{input.all[1]}}"', 'payload: "{{input.all}}"', {"all": [1, 999]}, [1, 250]),
    ],
)
async def test_what_is_sent_is_what_was_checked(bench, value, payload, given, sent):
    await bench.open(flow(f"value: {value}, max: 250, onViolation: clamp", payload))
    await bench.agent.invoke("set", given)
    assert payloads(bench) == [sent]


async def test_each_key_has_its_own_history_and_a_fixed_one_is_shared(bench):
    await bench.open(flow('maxChange: 10, key: "{{input.oven}}"'))
    for oven, value in [("a", 100), ("b", 200), ("a", 200), ("b", 205)]:
        await bench.agent.invoke("set", {"oven": oven, "value": value})
    assert payloads(bench) == [100, 200, 205]
    bench.sent.clear()
    more = "- {type: trigger, name: stop}\n      - {type: guard, name: off, value: 0, key: oven}"
    edges = "- {source: stop, target: off}\n      - {source: off, target: out}"
    await bench.open(flow("maxChange: 10, key: oven", more=more, edges=edges))
    await ask(bench, 100)
    await bench.agent.invoke("stop")
    await ask(bench, 100, 10)
    assert payloads(bench) == [100, 0, 10]


async def test_a_guard_protects_a_request_too(project, site):
    agent = await project.open(f"""
    nodes:
      - {{type: trigger, name: set}}
      - {{type: guard, name: limit, maxChange: 10, initial: 200}}
      - {{type: httpRequest, name: put, method: PUT, url: "{site.url}", body: "{{{{input.value}}}}"}}
    edges: [{{source: set, target: limit}}, {{source: limit, target: put}}]
    """)
    site.answer = lambda request: web.Response(status=400 if len(site.received) == 1 else 200)
    for value in (210, 220, 190, 180):
        await agent.invoke("set", {"value": value})
    assert [each.body for each in site.received] == [b"210", b"190", b"180"]


async def test_a_guard_follows_its_value_through_a_jump_a_merge_and_a_script(bench, project):
    project.flow("nodes: [{type: mqttOut, name: out, topic: oven/setpoint}]", "other")
    await bench.open("""
    nodes:
      - {type: trigger, name: set}
      - {type: guard, name: limit, maxChange: 10, initial: 200}
      - {type: delay, name: aside, duration: 0}
      - {type: merge, name: both}
      - {type: function, name: wrap, code: "return {payload: {t: msg.limit.value}}"}
      - {type: jumpToNode, name: jump, targetNodeId: out}
    edges: [{source: set, target: limit}, {source: set, target: aside}, {source: limit, target: both},
      {source: aside, target: both}, {source: both, target: wrap}, {source: wrap, target: jump}]
    """)
    bench.outcome = failing()
    await ask(bench, 190)
    bench.outcome = lambda effect: None
    await ask(bench, 210, 220, 240)
    assert payloads(bench) == [{"t": 210}, {"t": 220}]


async def test_a_test_run_of_a_draft_counts_against_the_real_history(bench, project):
    await bench.open(flow())
    await ask(bench, 210)
    project.flow(re.sub(r"\blimit\b", "renamed", flow()))
    draft_service, engine = DraftService(bench.agent), bench.engine
    draft = await draft_service.prepare_test_run(draft_service.drafts.all()["main"])
    run_id = await engine.start_once(
        None, **bench.agent.admission("main~test/set", {"value": 190}, None, draft)
    )
    assert "too fast" in (await engine.result(run_id, is_settled)).output["reason"]


def with_agent(attached, guard="", out="topic: oven/setpoint", more="", edges=""):
    return f"""
    nodes:
      - {{type: trigger, name: go}}
      - {{type: aiAgent, name: agent, prompt: Go., maxIterations: 9}}
      - {{type: guard, name: limit, min: 150, max: 250, maxChange: 10, per: 1m, initial: 200, {guard}}}
      - {{type: mqttOut, name: out, {out}}}
      {more}
    edges:
      - {{source: go, target: agent}}
      - {{source: limit, target: out}}
      - {{source: {attached}, target: agent, type: tool}}
      {edges}
    """


@pytest.mark.parametrize("attached", ["limit", "out"])
@pytest.mark.parametrize(
    "guard", ["", 'value: "{{input.data.setpoint}}"', 'value: "{{agent.data.setpoint}}"']
)
async def test_the_limits_hold_for_a_tool(bench, mock, attached, guard):
    more, edges = (
        "- {type: set, name: noted, values: {ok: true}}",
        "- {source: limit, port: rejected, target: noted}",
    )
    await bench.open(with_agent(attached, guard, more=more, edges=edges))
    mock.script(
        Call(attached, {"value": 900}),
        Call(attached, {"value": 200, "payload": 900}),
        [Call(attached, {"value": value}) for value in (210, 190, 220)],
        "Done.",
    )
    assert (await bench.agent.invoke("go")).status == "completed"
    assert payloads(bench) == [210]
    assert "900 is out of range: it must be from 190 to 210" in str(mock.requests[1].messages[-1])
    assert "At most 250" in str(mock.requests[0].tools)


async def test_a_model_cannot_carry_a_value_from_one_topic_to_another(bench, mock):
    await bench.open(with_agent("out", out='topic: "oven/{{input.zone}}/set", allow: oven/+/set'))
    for zone, value in [("a", 210), ("a", 220), ("b", 220), ("b", 210)]:
        mock.script(Call("out", {"zone": zone, "value": value}), "Done.")
        await bench.agent.invoke("go")
        await bench.wait(61)
    assert [(each["topic"][5], each["payload"]) for each in bench.sent] == [
        ("a", 210),
        ("a", 220),
        ("b", 210),
    ]


async def test_another_publisher_cannot_reach_a_guarded_topic(bench, mock):
    more, edges = (
        "- {type: mqttOut, name: any, allow: [oven/#]}",
        "- {source: any, target: agent, type: tool}",
    )
    await bench.open(with_agent("limit", more=more, edges=edges))
    mock.script(
        [Call("any", {"topic": each, "payload": 900}) for each in ("oven/setpoint", "oven/log")], "Done."
    )
    await bench.agent.invoke("go")
    assert [each["topic"] for each in bench.sent] == ["oven/log"]


REQUEST = '- {type: httpRequest, name: put, method: PUT, url: "http://oven.invalid", body: "{{input.value}}"}'


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"edges": "- {source: agent, target: out}"}, "without passing the guard"),
        ({"edges": "- {source: limit, port: rejected, target: out}"}, "without passing the guard"),
        ({"out": 'topic: t, payload: "{{input.other}}"'}, "does not send the value"),
        ({"guard": 'key: "{{input.any}}"'}, "a model chooses the key"),
        (
            {
                "more": "- {type: mqttOut, name: b, topic: oven/setpoint}",
                "edges": "- {source: agent, target: b}",
            },
            "only through the guard main/limit",
        ),
        (
            {
                "more": REQUEST,
                "edges": "- {source: limit, target: put}\n      - {source: put, target: agent, type: tool}",
            },
            "Attach the guard instead",
        ),
    ],
)
def test_a_way_round_a_guard_is_a_check_error(bench, project, given, expected):
    project.flow(with_agent("limit", **given))
    assert [problem for problem in project.problems() if expected in problem and "warning" not in problem]


@pytest.mark.parametrize(
    "guard", ["min: 2, max: 1", "per: 1m", "min: 100, maxChange: 1, initial: 0", "min: .nan"]
)
def test_limits_that_leave_no_room_are_a_check_error(bench, project, guard):
    project.flow(flow(guard))
    assert "limit" in project.problems()[0]


class _Shelf(dict):
    """As much of an engine as a history needs."""

    time = 0
    state = clock = property(lambda self: self)

    def now(self):
        return self.time

    def digest(self, name):
        return name

    def get(self, scope, name):
        return super().get(name)

    def set(self, scope, name, value):
        self[name] = value

    def delete(self, scope, name):
        self.pop(name, None)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 6), st.sampled_from(["sent", "failed", "doubt"])))
)
def test_a_history_forgets_only_what_cannot_bind(attempts):
    engine, everything = _Shelf(), [[5, None]]
    history = History(engine, "oven", 5)
    for number, (value, pause, outcome) in enumerate(attempts):
        engine.time += pause
        history.begin(str(number), value)
        if outcome == "failed":
            history.withdraw(str(number))
            continue
        if outcome == "sent":
            history.confirm(str(number), 10)
            everything = [[each, engine.time if until is None else until] for each, until in everything]
        everything.append([value, None])
        for seconds in (0, 4, 10):
            expected = [each for each, until in everything if until is None or until > engine.time - seconds]
            found = history.in_force(seconds)
            assert (min(found), max(found)) == (min(expected), max(expected))


@pytest.mark.slow
def test_a_long_ramp_keeps_a_short_history_that_errs_on_the_strict_side():
    engine = _Shelf()
    history = History(engine, "oven", 0)
    for value in range(1, 3001):
        engine.time = 1_800_000_000 + value / 100
        history.begin("attempt", value)
        history.confirm("attempt", 10)
        assert max(value - 1012, 0) <= min(history.in_force(10)) <= max(value - 1000, 0)
    assert len(engine["oven"]) < 210


async def test_a_payload_cannot_slip_past_beside_a_harmless_value(bench, mock):
    out = 'payload: {set: "{{input.payload}}"}'
    await bench.open(flow("min: 0, max: 10", out))
    await bench.agent.invoke("set", {"value": 5, "payload": 500})
    await bench.open(with_agent("limit", out=f"topic: oven/setpoint, {out}"))
    mock.script(Call("limit", {"value": 205, "payload": 900}), Call("limit", {"value": 205}), "Done.")
    await bench.agent.invoke("go")
    assert payloads(bench) == [{"set": 5}, {"set": 205}]
    assert "payload" not in str(mock.requests[0].tools)


def through_a_script(payload):
    return f"""
    nodes:
      - {{type: trigger, name: set}}
      - {{type: guard, name: limit, value: "{{{{set.data.power}}}}", max: 10, onViolation: clamp}}
      - {{type: function, name: f, code: "return {{...msg, unit: 'kW'}}"}}
      - {{type: mqttOut, name: out, topic: heater, payload: {payload}}}
    edges: [{{source: set, target: limit}}, {{source: limit, target: f}}, {{source: f, target: out}}]
    """


async def test_a_value_that_is_named_by_its_node_is_clamped_in_the_input_too(bench, project):
    await bench.open(through_a_script('"{{input.data.power}}"'))
    await bench.agent.invoke("set", {"data": {"power": 500}})
    assert payloads(bench) == [10]
    project.flow(through_a_script('"{{set.data.power}} {{input.unit}}"'))
    assert 'it does not send the value that "limit" checks' in project.problems()[0]


async def test_checking_a_length_leaves_the_list_as_it_is(bench):
    await bench.open(flow('value: "{{input.parts.length}}", max: 5', 'payload: "{{input.parts}}"'))
    await bench.agent.invoke("set", {"parts": ["a", "b"]})
    assert payloads(bench) == [["a", "b"]]
