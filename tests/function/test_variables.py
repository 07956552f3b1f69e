"""A variable behaves as a plain JavaScript value would, although only its changes cross to the store."""

import json
import random
from types import SimpleNamespace

import pytest
import quickjs

from headrace.script.sandbox.patches import diff, patched

FILL = """(() => {
    const rows = (count) => Array.from({length: count}, (_, n) => ({n, tags: [n], deep: {a: {b: n}}}));
    const byName = Object.fromEntries(rows(40).map((row) => [row.n % 2 ? `k${row.n}` : row.n, row]));
    return {list: rows(40), byName, few: {x: 1, y: {z: []}}, numbers: Array.from({length: 1100}, (_, n) => n)};
})()"""
CHANGES = [
    "v.list[n % v.list.length].n = n",
    "v.list.push({n, tags: []})",
    "v.list.push(v.list.shift())",
    "v.list.splice(n % 30, 1, {n, tags: []}, {n: -n, tags: []})",
    "v.list.length--",
    "v.list.sort((a, b) => b.n - a.n)",
    "v.list = v.list.filter((_, at) => at !== n)",
    "v.list.at(-1).tags.push(undefined, null)",
    "for (const row of v.list) row.n++",
    "v.byName[n] = {n}",
    "v.byName[`k${n}`] = {n}",
    "delete v.byName[`k${n}`]; delete v.byName[n]",
    "{ const row = v.byName.k1; delete v.byName.k1; v.byName.k1 = row ?? {n}; }",
    "v.byName = {[`first${n}`]: {n}, ...v.byName}",
    "Object.values(v.byName)[n % 20].n = -n",
    "Object.assign({}, v.byName)[Object.keys(v.byName)[3]].seen = n",
    "Object.defineProperty(v.byName, '__proto__', {value: {n}, enumerable: true, writable: true, configurable: true})",
    "v.byName.constructor = {n}; v.byName.length = {n}",
    "v.few = {y: v.few.y, x: v.few.x}",
    "v.few.x = [true, 1, null, '1', [], {}, undefined][n % 7]",
    "v.few.y.z = JSON.parse(JSON.stringify(v.list.slice(0, n)))",
    "v.numbers[n] = n / 2; v.numbers.length += n % 3 - 1",
    "v.numbers.reverse()",
]
OTHER = {
    "more": [
        {"type": "trigger", "name": "other"},
        {"type": "function", "name": "reader", "code": 'return {text: JSON.stringify(flow.get("v"))}'},
    ],
    "edges": [{"source": "other", "target": "reader"}],
}


@pytest.mark.parametrize("seed", range(3))
async def test_any_changes_give_what_they_would_in_plain_javascript(project, script, seed):
    code = f'const v = flow.get("v") ?? {FILL}, n = msg.n; flow.set("v", v); eval(msg.changes);'
    agent, chance, plain = await script(code, **OTHER), random.Random(seed), quickjs.Context()
    plain.eval(f"var n, v = {FILL}")
    for turn in range(60):
        n, changes = chance.randrange(45), ";\n".join(chance.sample(CHANGES, chance.randint(1, 3)))
        assert (await agent.invoke("start", {"n": n, "changes": changes})).error is None, changes
        expected = plain.eval(f"n = {n}; {changes}; JSON.stringify(v = JSON.parse(JSON.stringify(v)))")
        assert agent.engine.state.get("flow:main", "v") == json.loads(expected), changes
        if turn % 3 == 2:
            assert (await agent.invoke("other", {})).output == {"text": expected}, changes
    assert (await (await project.crash()).invoke("other", {})).output == {"text": expected}


@pytest.mark.parametrize(
    "reach",
    [
        "rows[3]",
        "rows.last",
        "[...rows].pop()",
        "rows.pop()",
        "Object.freeze(rows)[3]",
        "Object.getOwnPropertyDescriptor(rows, 3).value",
        "Object.defineProperty(rows, 3, {writable: false})[3]",
    ],
)
async def test_a_failed_turn_leaves_no_trace_in_a_long_list(script, reach):
    agent = await script(
        f'const rows = flow.get("rows"); if (msg.bad) {{ {reach}.n = -1; throw "no"; }} return {{rows}}',
        initialize='flow.set("rows", Array.from({length: 50}, (_, n) => ({n})))',
    )
    assert (await agent.invoke("start", {"bad": True})).error["message"].endswith("no")
    assert (await agent.invoke("start", {})).output == {"rows": [{"n": n} for n in range(50)]}


async def test_only_the_changed_row_crosses_in_either_direction(script):
    agent = await script('flow.get("table")[msg.row].n++')
    before = {f"row{n}": {"n": 0} for n in range(100)}
    agent.engine.state.set("flow:main", "table", before)
    await agent.invoke("start", {"row": "row7"})
    after = agent.engine.state.get("flow:main", "table")
    assert diff(before, after) == {"row7": {"n": [1]}}
    assert patched(before, diff(before, after)) == after
    assert before["row7"] == {"n": 0}


async def test_what_json_lacks_can_be_changed_in_place(script):
    agent = await script("""
        const v = context.get("v") ?? {date: new Date(0), seen: new Set(), bytes: Buffer.alloc(1), ns: 0};
        context.set("v", v);
        v.date.setTime(v.date.getTime() + 1), v.seen.add(msg), v.bytes[0]++, (v.ns += 2 ** 60);
        return {all: [v.date.getTime(), [...v.seen], v.bytes, v.ns / 2 ** 60]};
    """)
    outputs = [(await agent.invoke("start", n)).output for n in range(3)]
    assert outputs[-1] == {"all": [3, [0, 1, 2], b"\3", 3]}


async def test_a_variable_cannot_grow_too_deep_a_little_at_a_time(script):
    agent = await script("""
        let end = flow.get("v") ?? (flow.set("v", {}), flow.get("v"));
        while (end.next) end = end.next;
        for (let level = 0; level < 60; level++) end = end.next = {};
    """)
    assert (await agent.invoke("start", {})).error is None
    assert "nested" in (await agent.invoke("start", {})).error["message"]


async def test_a_variable_that_a_script_does_not_name_is_never_copied(script):
    agent, told = await script('flow.set("n", 1); return msg'), []
    for name in ("large", "n"):
        agent.engine.state.set("flow:main", name, 0)
    variables = agent.engine.graph.nodes["main/fn"].program(agent.engine).variables
    variables.update(SimpleNamespace(update=lambda *change: told.append(change)))
    assert told == [("flow", "n", [0])]
