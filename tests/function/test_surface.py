import pytest

from tests.function.conftest import flow_of, sent

CAUGHT = {
    "more": [{"type": "junction", "name": "caught"}],
    "edges": [{"source": "fn", "target": "caught", "port": "error"}],
}


async def test_messages_leave_by_their_outputs_as_they_were_when_sent(script):
    code = """
        node.send(msg);
        msg.n++;
        node.send([null, msg]);
        await Promise.resolve();
        return [[{a: 1}, null, {a: 2}], undefined, {c: 3}, {beyond: true}];
    """
    agent = await script(code, outputs=3)
    assert await sent(agent, await agent.invoke("start", {"n": 1})) == [
        ("main", {"n": 1}),
        ("2", {"n": 2}),
        ("main", {"a": 1}),
        ("main", {"a": 2}),
        ("3", {"c": 3}),
    ]


async def test_bytes_and_long_ids_keep_their_value(script):
    agent = await script("""
        flow.set("kept", msg);
        msg.text = JSON.stringify({id: msg.id});
        msg.parsed = JSON.parse(msg.text).id;
        msg.word = msg.raw.readUInt16BE(0);
        return msg;
    """)
    given = {"id": 1234567890123456789, "raw": b"\xff\x00", "name": "Zoë 🌊"}
    expected = given | {"text": '{"id":1234567890123456789}', "parsed": given["id"], "word": 65280}
    assert (await agent.invoke("start", given)).output == expected
    assert agent.engine.state.get("flow:main", "kept") == expected


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('Buffer.from("é🌊").toString("hex")', "c3a9f09f8c8a"),
        ('Buffer.from("w6k", "base64").toString()', "é"),
        ("Buffer.from([0x61, 0xff, 0xe2, 0x82, 0x62]).toString()", "a\ufffd\ufffdb"),
        ('Buffer.concat([new Buffer("ab"), Buffer.alloc(2, 1)]).slice(1)', b"b\x01\x01"),
        ("Buffer.from([0xfe, 0xff, 0xff]).readIntLE(0, 3)", -2),
        ("(b => (b.writeFloatBE(1.5), b.swap16()))(Buffer.alloc(4))", b"\xc0\x3f\x00\x00"),
        ("JSON.stringify(Buffer.from([1]))", '{"type":"Buffer","data":[1]}'),
        ('"🌊".slice(0, 1) + "\\\\ud83c"', "\ufffd\\ud83c"),
        ("new Date(0)", "1970-01-01T00:00:00.000Z"),
        ("(1234567.891).toLocaleString()", "1,234,567.891"),
        ("RED.util.getMessageProperty({a: [{'b c': 1}], k: 'b c'}, 'a[0][msg.k]')", 1),
        ('[env.get("PLANT"), env.get("PATH"), env.get("toString")]', ["north", None, None]),
    ],
)
async def test_what_scripts_can_use(project, script, expression, value):
    project.settings("env: {PLANT: north}")
    agent = await script(f"return {{value: {expression}}}")
    assert (await agent.invoke("start", {})).output == {"value": value}


async def test_logs_and_status_are_in_the_trace(script):
    agent = await script('node.warn({hot: true}); node.error("odd"); node.status({text: "ok"}); node.done();')
    run = await agent.invoke("start", {})
    step = (await agent.trace(run.id))["steps"][-1]
    assert (run.status, step["status"]) == ("completed", {"text": "ok"})
    assert step["log"] == [{"level": "warning", "text": '{"hot":true}'}, {"level": "error", "text": "odd"}]


@pytest.mark.parametrize(
    ("failure", "told"),
    [
        ("msg.a.b = 1", "TypeError"),
        ('await Promise.reject(new Error("refused"))', "Error: refused"),
        ('node.error("too hot", msg)', "too hot"),
        ('node.done("too cold")', "too cold"),
        ('new Date().toLocaleString("de-DE")', "Intl"),
        ('require("fs")', "require is not defined"),
    ],
)
async def test_a_failure_names_its_line_and_changes_nothing(script, failure, told):
    agent = await script(f'flow.set("n", 1);\n\n{failure};\nreturn msg;')
    run = await agent.invoke("start", {})
    assert run.error["message"].startswith("Line 3 of code: ")
    assert told in run.error["message"]
    assert not agent.engine.state.scope("flow:main")


async def test_a_handled_failure_keeps_what_came_before_it(script):
    agent = await script(
        'flow.set("n", 1); node.send({a: 1}); node.error("no", {b: 2}); return {c: 3}', **CAUGHT
    )
    run = await agent.invoke("start", {})
    first, second, (port, failure) = await sent(agent, run)
    assert (first, second) == (("main", {"a": 1}), ("main", {"c": 3}))
    assert (port, failure["input"], failure["error"]["cause"]) == ("error", {"b": 2}, "no")
    assert agent.engine.state.get("flow:main", "n") == 1


def test_a_syntax_error_is_found_by_the_check(project):
    project.flow(flow_of("let a = 1;\nlet b = ;"))
    assert "code: line 2: SyntaxError" in project.problems()[0]


async def test_variables_are_shared_by_scope_and_survive_a_crash(project):
    code = """
        for (const scope of [context, flow, global]) scope.set("a.count", (scope.get("a.count") ?? 0) + 1);
        return {counts: [context, flow, global].map((scope) => scope.get("a").count)};
    """
    other = [{"type": "trigger", "name": "other"}, {"type": "function", "name": "second", "code": code}]
    project.flow(flow_of(code, [{"source": "other", "target": "second"}], other))
    project.flow(flow_of(code), "far")
    agent = await project.open()
    await agent.invoke("main/start", {})
    assert (await agent.invoke("other", {})).output == {"counts": [1, 2, 2]}
    agent = await project.crash()
    assert (await agent.invoke("far/start", {})).output == {"counts": [1, 1, 3]}
    assert (await agent.invoke("main/start", {})).output == {"counts": [2, 3, 4]}


@pytest.mark.parametrize("name", ['"agentstate"', "msg.name"])
async def test_a_script_sees_what_other_nodes_store(script, name):
    agent = await script(
        f'const was = flow.get({name}) ?? null; flow.set({name}, "recieved"); return {{was}}'
    )
    state, seen = agent.engine.state, []
    for change in (lambda *_: None, lambda *key: state.set(*key, ""), state.delete):
        change("flow:main", "agentstate")
        seen.append((await agent.invoke("start", {"name": "agentstate"})).output["was"])
        assert state.get("flow:main", "agentstate") == "recieved"
    assert seen == [None, "", None]


async def test_variables_keep_changes_in_place_and_what_json_lacks(project, script):
    agent = await script("""
        if (!context.keys().length) context.set(["rows", "odd"], [[], [new Date(5), new Map([[1, 2]]), Infinity]]);
        context.get("rows").push(msg);
        context.old = (context.old || 0) + 1;
        const [date, map, most] = context.get("odd");
        return {rows: context.get("rows"), old: context.old, odd: [date.getTime(), map.get(1), most > 1e308]};
    """)
    await agent.invoke("start", 1)
    agent = await project.open()
    assert (await agent.invoke("start", 2)).output == {"rows": [1, 2], "old": 2, "odd": [5, 2, True]}


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ('jsonata("$sum(rows.n) * $flowContext(\\"rate\\") & $env(\'PLANT\')", msg)', "6north"),
        ('jsonata("[none, $k]", {none: null}, {k: 1})', [None, 1]),
        ('jsonata("missing", msg).then((value) => typeof value)', "undefined"),
        ('jsonata("none", {none: null}).then((value) => value === null)', True),
        (
            'mustache("{{#rows}}{{n}}<{{/rows}} {{rows.length}} {{a}} {{{a}}} {{flow.rate}}", {...msg, a: "</"})',
            "1<2< 2 &lt;&#x2F; </ 2",
        ),
        ('mustache("{{a.__class__}}{{b.__class__}}", {a: "text"})', ""),
        ('parseYaml("a: [1, no]")', {"a": [1, "no"]}),
        ('schemaErrors({required: ["id"]}, msg).then(([error]) => error.keyword)', "required"),
        ('jsonata("1 +", msg).catch((error) => error.message.slice(0, 8))', "JSONata:"),
    ],
)
async def test_other_languages(project, script, call, value):
    project.settings("env: {PLANT: north}")
    agent = await script(f"return {{value: await {call}}}", initialize='flow.set("rate", 2)')
    assert (await agent.invoke("start", {"rows": [{"n": 1}, {"n": 2}]})).output == {"value": value}
