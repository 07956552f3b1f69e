import shutil
from xml.etree import ElementTree

import pytest

from headrace import starters
from headrace.testing import scenarios
from tests.mock_models import Call, Fail


async def failures(project, **options):
    return [await scenario.failure(**options) for scenario in scenarios(project.root)]


@pytest.mark.parametrize("starter", starters.names())
def test_every_starter_ships_scenarios_that_pass(tmp_path, starter):
    starters.create(tmp_path, starter)
    assert scenarios(tmp_path)
    for scenario in scenarios(tmp_path):
        scenario.check()


@pytest.fixture
def support(project):
    shutil.rmtree(project.root)
    starters.create(project.root, "support")
    shutil.rmtree(project.root / "tests")
    project.settings()
    return project


@pytest.mark.slow
async def test_a_real_conversation_becomes_a_test_that_names_the_first_difference(support, mock):
    agent = await support.open()
    mock.script(Call("go_to_refund"))
    for message in ("Hello", "A-9999", "a-1002", "Refund it"):
        run = await agent.invoke("customer-request", {"message": message}, session_id="s")
    await agent.invoke("customer-request", {"message": "Yes"}, session_id="s")
    await agent.decide((await support.api("GET", "/approvals")).json()["items"][0]["id"], True)
    assert "is refunded: $250" in (await agent.result(run.id)).response
    assert (await support.command("runs", "to-test", "s")).code == 0
    mock.requests.clear()
    tools = support.root / "tools/orders.py"
    tools.write_text(tools.read_text().replace("    return ", "    raise SystemError\n    return "))
    assert (await failures(support), mock.requests) == ([None], [])

    flow = support.root / "flows/support.yaml"
    flow.write_text(flow.read_text().replace("target: found", "target: goodbye"))
    played = await support.command("test", "--junit", "out/report.xml")
    assert played.code == 1
    assert 'step 4 of the path (after "look-up"): expected "found", got "goodbye"' in played.out
    assert ElementTree.parse(support.root / "out/report.xml").find(".//failure") is not None


async def test_the_support_starter_pays_an_order_back_once(support):
    agent = await support.open()
    answers = []
    for session in ("one", "two", "one"):
        for message in ("A-1001", "Refund this order", "Yes"):
            run = await agent.invoke("customer-request", {"message": message}, session_id=session)
        answers.append(run.response)
    assert "reference" in answers[0] and answers[1:] == [
        "Order A-1001 has been refunded already.",
        answers[0],
    ]


async def test_a_recording_keeps_waits_and_failures_and_drops_what_varies(project, mock, site):
    mock.script(Fail(400, "refused"))
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: delay, name: pause, duration: 50ms}}
          - {{type: set, name: calc, values: {{twice: "{{{{input.n * 2}}}}", luck: "{{{{Math.random()}}}}"}}}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: "{{{{input}}}}"}}
          - {{type: chatModel, name: ask, prompt: Hi}}
        edges:
          - {{source: start, target: pause}}
          - {{source: pause, target: calc}}
          - {{source: calc, target: post}}
          - {{source: post, target: ask}}
    """)
    run = await agent.invoke("start", {"n": 4, "raw": b"\xff", "id": 9007199254740993123, "on": "no"})
    assert (await project.api("POST", f"/runs/{run.id}/scenario")).status_code == 200
    assert (run.status, await failures(project), len(site.received)) == ("failed", [None], 1)
    project.flow((project.root / "flows/main.yaml").read_text().replace("* 2", "* 3"))
    assert "outputs.calc.twice: expected 8, got 12" in (await failures(project))[0]


FLOW = """
    nodes:
      - {type: trigger, name: start}
      - {type: approval, name: ok, expires: 2h}
      - {type: tool, name: pay, toolName: pay}
      - {type: chatModel, name: ask, prompt: Hi}
    edges: [{source: start, target: ok}, {source: ok, target: pay}, {source: ok, target: ask, port: expired}]
"""


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        (
            "{advance: 1h, expect: {status: approval}}, {advance: 1h, model: [Late], expect: {response: Late}}",
            None,
        ),
        ("{advance: 2h, model: [Zoë], expect: {contains: ZOE\u0308}}", None),
        ("{reject: true, expect: {status: completed, calls: []}}", None),
        ("{cancel: true, expect: {status: cancelled}}", None),
        (
            "{approve: {n: 1}, stubs: {pay: {error: lost, cutOff: true}}, expect: {status: uncertain}},"
            "{resolve: {happened: true, result: 5}, expect: {outputs: {pay: 5}}}",
            None,
        ),
        ("{approve: true}", '"pay" is called, and has no stub'),
        ("{approve: {n: 2}}", "No such approval is pending"),
        ("{advance: 2h}", '"ask" asks the model'),
        ("{advance: 1h, model: [Unused]}", "never asked"),
        (
            "{approve: true, stubs: {pay: {error: broke}}, expect: {path: [start, ok, pay]}}",
            "pay failed: broke",
        ),
        (
            "{approve: true, stubs: {pay: {error: broke}}, expect: {status: failed}},"
            "{advance: 1h}, {advance: 1h, expect: {calls: []}}",
            None,
        ),
        (
            "{advance: 1}, {send: 2, session: other},"
            "{advance: 3h, model: [{error: down}, Late], expect: {status: completed}}",
            "ask failed: down",
        ),
        ("{approve: true, advance: 1}", "exactly one of"),
        ("{advance: 1, expect: {statsu: failed}}", 'Did you mean "status"'),
    ],
)
async def test_scenario_steps(project, steps, told):
    project.tools("@tool\ndef pay(): raise SystemError")
    project.flow(FLOW)
    project.write("tests/a.yaml", f"steps: [{{send: {{n: 1}}}}, {steps}]")
    [failure] = await failures(project)
    assert failure is None if told is None else failure.startswith("tests/a.yaml:1: ") and told in failure


@pytest.fixture
def late(project):
    project.tools("@tool\ndef pay(): ...")
    project.flow(FLOW)

    def scenario(expect):
        project.write("tests/a.yaml", f"steps: [{{send: 1}}, {{advance: 2h, model: [Hi], expect: {expect}}}]")
        return scenarios(project.root)[0]

    return scenario


@pytest.mark.parametrize(
    ("expect", "remark"),
    [
        ("{contains: OK}", None),
        ("{response: ok}", None),
        ("{response: Hi}", 'response: expected "Hi", got "ok"'),
        ("{outputs: {ask: {response: Hi}}, contains: ok}", 'outputs.ask.response: expected "Hi", got "ok"'),
        ("{status: completed}", 'the script has "Hi", and the flow said "ok"'),
    ],
)
async def test_live_asks_the_real_model_and_remarks_on_what_differs(late, mock, expect, remark):
    assert await late(expect).play(live=True) == (None, [f"tests/a.yaml:1: {remark}"] if remark else [])
    assert len(mock.requests) == 1


async def test_a_status_code_does_not_vouch_for_the_words_of_a_live_answer(late):
    remarks = (await late("{reply: {statusCode: 200}}").play(live=True)).remarks
    assert 'tests/a.yaml:1: the script has "Hi", and the flow said "ok"' in remarks


async def test_a_remark_is_a_warning_in_pytest(late):
    with pytest.warns(UserWarning, match='expected "Hi", got "ok"'):
        assert await late("{response: Hi}").failure(live=True) is None


async def test_a_judge_fails_a_live_answer_that_means_something_else(late, mock):
    mock.script("Go away", '{"reason": "It is rude.", "met": false}', "Hello", '{"reason": "", "met": true}')
    scenario = late("{response: Hi}")
    assert "It is rude." in (await scenario.play(live=True, judge="mock:judge")).failure
    assert (await scenario.play(live=True, judge="mock:judge")).failure is None
    assert [request.body["model"] for request in mock.requests] == ["test", "judge"] * 2


async def test_a_scripted_scenario_asks_no_judge(late, mock):
    assert (await late("{judge: It greets.}").play(), mock.requests) == ((None, []), [])


@pytest.mark.slow
async def test_the_command_does_not_count_a_differing_answer_as_passed(project, late):
    late("{response: Hi}")
    played = await project.command("test", "--live", "--junit", "report.xml")
    assert "READ a" in played.out and "0 passed, 0 failed, 1 with answers that differ" in played.out
    assert 'got "ok"' in ElementTree.parse(project.root / "report.xml").find(".//system-out").text
