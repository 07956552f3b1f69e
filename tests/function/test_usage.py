"""Which scripts keep something beyond their message, and so need one worker of a cluster."""

import pytest

from tests.function.conftest import flow_of, sent

STATELESS = [
    "// tidy the order flow\nreturn msg;",
    "/* setInterval, context */ return {text: 'the global flow', note: `no setTimeout in ${msg.flow}`};",
    "return {flow: msg.context.global, matches: /flow/.test(msg.text)};",
    "const flow = msg.payload; return {flow};",
    "const {flow, a: [context = 1], ...global} = msg; return {sum: flow + context + global.x};",
    "if (msg.x) { var flow = 1; } flow += 1; return {flow};",
    "for (const flow of msg.rows) node.send({flow});",
    "try { msg.rows.map((flow) => flow * 2); } catch (context) { node.warn(context); }",
    "class Pump { flow = 1; rate() { return this.flow; } } msg = {rate: new Pump().rate()}; return msg;",
    "return {text: await mustache('the flow is {{payload}}', msg), n: await jsonata(`payload.flow`, msg)};",
]
STATEFUL = [
    "return {n: flow.get('n')};",
    "return {text: `${global.get('n')}`};",
    "const store = context; store.set('n', 1);",
    "return {flow};",
    "{ const flow = 1; } flow.set('n', 1);",
    "const {n = flow.get('n')} = msg;",
    "const url = 'http://host'; setTimeout(() => node.send({url}), 1);",
    "clearTimeout(msg.timer);",
    "globalThis['fl' + 'ow'].get('n');",
    "this.count = 1;",
    "count = typeof count === 'number' ? count + 1 : 0;",
    "return {text: await mustache('{{flow.n}}', msg)};",
    "return {text: await mustache(msg.template, msg)};",
    "return {n: await jsonata('$globalContext(\"n\")', msg)};",
]


async def test_only_a_real_use_of_variables_or_timers_needs_the_singleton(project):
    more = [
        {"type": "function", "name": f"f{n}", "code": code} for n, code in enumerate(STATELESS + STATEFUL)
    ]
    agent = await project.open(
        flow_of("return msg;", more=more, initialize="// may send, or use setInterval")
    )
    functions = [node for node in agent.engine.graph.nodes.values() if node.type_name == "function"]
    assert [node.settings.code for node in functions if node.needs_singleton] == STATEFUL
    assert not any(node.is_trigger for node in functions)


@pytest.mark.parametrize(
    "initialize", ["context.set('n', 0)", "node.send({})", "globalThis.twice = (n) => 2 * n"]
)
async def test_start_up_code_counts_too(script, initialize):
    agent = await script("return msg;", initialize=initialize)
    assert agent.engine.graph.nodes["main/fn"].needs_singleton


async def test_a_use_that_was_overlooked_fails_and_does_not_read_nothing(script):
    agent = await script("return {n: (() => {}).constructor('return flow')().get('n')};")
    assert not agent.engine.graph.nodes["main/fn"].needs_singleton
    assert (
        'To use "flow", a script must name it plainly' in (await agent.invoke("start", {})).error["message"]
    )


async def test_nan_reaches_the_next_script_as_nan(project):
    first = {
        "type": "function",
        "name": "parse",
        "code": "return {t: parseFloat(msg.t), rest: [null, -1 / 0]};",
    }
    code = "return {isCold: msg.t < 18, seen: [msg.t, ...msg.rest].map(String)};"
    flow = flow_of(code, [{"source": "parse", "target": "fn"}], [first])
    agent = await project.open(flow.replace('"start", "target": "fn"', '"start", "target": "parse"'))
    run = await agent.invoke("start", {"t": "unavailable"})
    assert await sent(agent, run) == [("main", {"isCold": False, "seen": ["NaN", "null", "-Infinity"]})]
