import json

import pytest

from headrace.common.errors import HeadraceError
from headrace.config.document import Document
from headrace.importers import import_text
from headrace.project.folder import Project
from tests.importers.conftest import node, told

SMALL = [node("go", "inject", "show", payload="é", x=100, y=40), node("show", "debug", x=300, y=40)]


@pytest.mark.parametrize(
    ("type", "settings", "reason"),
    [
        ("exec", {"command": "ls"}, 'no node like "exec"'),
        ("ui_gauge", {"max": 100}, "dashboard"),
        ("function", {"func": "return new Intl.NumberFormat()"}, "Intl"),
        ("function", {"func": 'new Date().toLocaleString("de")'}, "Intl"),
        ("function", {"func": 'msg.a.localeCompare(msg.b, "sv")'}, "Intl"),
        ("function", {"func": "return msg", "libs": [{"module": "dayjs"}]}, "dayjs"),
        ("function", {"func": 'flow.set("f", (a) => a)'}, "hold functions"),
        ("function", {"func": "let a = ;"}, "SyntaxError"),
        ("change", {"rules": [{"t": "set", "p": "a", "to": "$moment()", "tot": "jsonata"}]}, "Moment"),
        ("function", {"func": "return msg", "outputs": 10**12}, "500 outputs"),
        ("delay", {"timeout": "${WAIT}"}, "WAIT"),
        ("split", {"spltType": "len", "splt": "many"}, "cannot be read"),
        ("http request", {"url": "http://example.invalid", "authType": "digest"}, "digest"),
    ],
)
async def test_what_is_not_supported_is_a_placeholder_and_the_rest_runs(
    project, imported, type, settings, reason
):
    bundle = imported([node("go", "inject", "odd pause"), node("odd", type, "", **settings), *WAITING])
    assert (bundle.report.ready, bundle.report.nodes) == (3, 4)
    assert reason in told(bundle, "placeholder")
    agent = await project.open()
    assert agent.engine.graph.nodes["main/odd"].settings.settings == settings
    run = await agent.invoke("go")
    assert (run.status, run.error["node"]) == ("failed", "odd")
    assert reason in run.error["message"]
    assert "show" in (await agent.trace(run.id))["path"]


WAITING = [node("pause", "delay", "show", timeout="5", timeoutUnits="milliseconds"), node("show", "debug")]


def test_words_in_comments_and_text_are_not_taken_for_missing_facilities(imported):
    code = (
        '// no require("fs") here\nfunction fetch() {}\nfetch("Intl.x");\nnew Date().toLocaleString("en-US");'
    )
    assert imported([node("fn", "function", func=code)]).report.share == 1


@pytest.mark.parametrize(
    ("type", "settings"),
    [
        ("switch", {"rules": [{"t": "lt", "v": "18", "vt": "num"}]}),
        ("switch", {"rules": [{"t": "eq", "v": "0", "vt": "num"}]}),
        ("switch", {"property": "topic", "rules": [{"t": "gt", "v": "payload", "vt": "msg"}]}),
        ("range", {"minin": 0, "maxin": 10, "minout": 0, "maxout": 100, "action": "scale"}),
    ],
)
async def test_null_and_empty_text_are_not_taken_for_zero_as_node_red_would(
    project, imported, type, settings
):
    sends = 'return [[null, "", " ", 0].map((payload) => ({payload, topic: 18}))];'
    imported(
        [
            node("go", "inject", "readings"),
            node("readings", "function", "it", func=sends),
            node("it", type, "heat", **settings),
            node("heat", "debug"),
        ]
    )
    agent = await project.open()
    steps = (await agent.trace((await agent.invoke("go", None)).id))["steps"]
    assert [step["output"]["payload"] for step in steps if step["node"] == "heat"] == [0]


def test_layout_and_comments_come_along(imported):
    comment = {"id": "note", "type": "comment", "name": "Read me", "info": "Mind the oven.", "x": 0, "y": 0}
    flow = Document("", imported([*SMALL, comment]).files["flows/main.yaml"]).data
    assert (flow["layout"]["go"], flow["layout"]["show"]) == ([200, 80], [600, 80])
    assert flow["layout"].keys() == {each["name"] for each in flow["nodes"]}
    assert flow["description"] == "Read me\nMind the oven.\n"


@pytest.mark.slow
async def test_credentials_go_to_the_key_store_or_nowhere(project, site, tmp_path):
    login = {"user": "line", "password": "hidden-broker"}
    tag = {"keyType": "other", "keyValue": "X-Api-Key", "valueType": "other", "valueValue": "hidden-header"}
    nodes = [
        {
            "id": "tab",
            "type": "tab",
            "label": "main",
            "env": [{"name": "TOKEN", "value": "hidden-env", "type": "str"}],
        },
        {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": 1, "credentials": login},
        node("go", "inject", "call"),
        node(
            "call",
            "http request",
            url=f"http://me:hidden-login@{site.address}/?api_key=hidden-query",
            headers=[tag],
        ),
        node(
            "bot", "telegram", token="hidden-token", options={"url": "https://me:hidden-url@example.invalid"}
        ),
        node("fn", "function", func='msg.headers = {Authorization: "Bearer hidden-script"};'),
        node("reader", "function", func='return {payload: env.get("TOKEN")};'),
        node(
            "rule", "change", rules=[{"t": "set", "p": "headers.apiKey", "to": "hidden-rule", "tot": "str"}]
        ),
        {"id": "off", "type": "tab", "label": "off", "disabled": True},
        node("in", "mqtt in", topic="a", broker="broker", z="off"),
    ]
    (tmp_path / "flows.json").write_text(json.dumps([{"z": "tab"} | each for each in nodes]))
    result = await project.command("import", str(tmp_path / "flows.json"))
    assert result.code == 0, result.err
    written = [path.read_text() for path in project.root.rglob("*.yaml")]
    assert "hidden" not in "".join([*written, result.out])
    assert Project(project.root).secrets.get("MQTT_PASSWORD") == "hidden-broker"
    assert (await (await project.open()).invoke("go")).status == "completed"
    [request] = site.received
    assert (request.query["api_key"], request.headers["x-api-key"]) == ("hidden-query", "hidden-header")
    assert request.headers["authorization"] == "Basic bWU6aGlkZGVuLWxvZ2lu"


@pytest.mark.parametrize(
    "nodes",
    [
        [node("call", "http request", url="me:hidden@example.invalid/")],
        [node("call", "http request", url="http://me:a@hidden@example.invalid/")],
        [node("body", "template", template='{"password": "hidden-value"}')],
        [
            {"id": "group", "type": "group", "env": [{"name": "TOKEN", "value": "hidden", "type": "str"}]},
            node("rule", "change", g="group", rules=[{"t": "set", "p": "a", "to": "TOKEN", "tot": "env"}]),
        ],
    ],
)
def test_credentials_in_odd_places_stay_out_of_the_flows(imported, nodes):
    assert "hidden" not in imported(nodes).files["flows/main.yaml"]


async def test_a_request_keeps_its_host_and_the_headers_that_a_script_sets(project, imported, site):
    script = node("fn", "function", "call", func='return {\n\theaders: {"x-tag": "a"}};')
    imported(
        [
            node("go", "inject", "fn"),
            script,
            node("call", "http request", url=f"{site.url}?to=a@{site.address}"),
        ]
    )
    await (await project.open()).invoke("go")
    [request] = site.received
    assert (dict(request.query), request.headers["x-tag"]) == ({"to": f"a@{site.address}"}, "a")


def test_a_broker_that_waits_for_an_order_is_not_connected_to(imported):
    broker = {"id": "b", "type": "mqtt-broker", "broker": "plant.invalid", "autoConnect": False}
    bundle = imported([broker, node("in", "mqtt in", topic="a", broker="b")])
    assert ("would connect at once" in told(bundle, "placeholder"), bundle.settings) == (True, {})


def test_a_long_word_such_as_an_image_does_not_stall_an_import(imported):
    assert imported([node("logo", "ui_template", format="ab12" * 100_000)]).report.nodes == 1


@pytest.mark.slow
async def test_nothing_is_overwritten_unasked_and_nothing_runs(project, tmp_path, site):
    path = tmp_path / "main.json"
    path.write_text(
        json.dumps([node("go", "inject", "call", once=True), node("call", "http request", url=site.url)])
    )
    project.flow("# mine\n")
    refused = await project.command("import", str(path))
    assert (refused.code, "--overwrite" in refused.err) == (1, True)
    assert (await project.command("import", str(path), "--rename")).code == 0
    assert (project.root / "flows/main.yaml").read_text() == "# mine\n"
    assert (project.root / "flows/main-2.yaml").exists()
    assert not site.received


def test_settings_only_gain_entries(project, imported):
    project.settings('# ours\nbrokers: {default: {url: "mqtt://127.0.0.1:1"}}\n')
    tls = {"id": "tls", "type": "tls-config", "ca": "ca.pem", "verifyservercert": False}
    broker = {"id": "b", "type": "mqtt-broker", "name": "Hall 2", "broker": "plant.invalid", "usetls": True}
    bundle = imported(
        [node("in", "mqtt in", topic="a", broker="b"), broker | {"tls": "tls", "willTopic": "gone"}, tls]
    )
    settings = Project(project.root)
    assert "# ours" in settings.settings_text
    added = settings.settings.brokers["hall-2"]
    assert (added.url, added.tls.ca, len(settings.settings.brokers)) == (
        "mqtts://plant.invalid:8883",
        "ca.pem",
        2,
    )
    assert "last will" in told(bundle, "placeholder")
    assert "always checked" in told(bundle, "difference")


async def test_an_upload_reaches_the_script_as_files(project, imported):
    code = "const [file] = msg.req.files;\nmsg.payload = [file.originalname, file.size, msg.payload];\nreturn msg;"
    hook = node("in", "http in", "fn", url="/up", method="post", upload=True)
    imported([hook, node("fn", "function", "out", func=code), node("out", "http response")])
    await project.open()
    answer = await project.http.post("/webhook/up", data={"a": "b"}, files={"doc": ("x.bin", b"\xff\x00")})
    assert answer.json() == ["x.bin", 2, {"a": "b"}]


async def test_the_api_returns_flows_and_writes_none(project):
    await project.open("nodes: []")
    answer = (
        await project.api("POST", "/import", {"name": "main.json", "content": json.dumps(SMALL)})
    ).json()
    assert [(flow["id"], flow["file"]) for flow in answer["flows"]] == [("main-2", "flows/main-2.yaml")]
    assert "type: debug" in answer["flows"][0]["text"]
    assert (answer["format"], answer["report"]["share"]) == ("Node-RED", 1)
    assert [path.name for path in (project.root / "flows").iterdir()] == ["main.yaml"]
    assert (await project.api("POST", "/import", {"name": "a.json", "content": "{}"})).status_code == 400


def test_a_file_as_people_save_it_gives_the_same_flows(project):
    def files(text):
        return import_text("main.json", text, Project(project.root)).files

    broker = {"id": "b", "type": "mqtt-broker", "broker": "plant.invalid", "port": 1884.0}
    text = json.dumps([broker, node("in", "mqtt in", topic="a", broker="b")])
    assert "plant.invalid:1884\n" in import_text("main.json", text, Project(project.root)).settings_text()
    pretty = json.dumps(SMALL, indent=2, ensure_ascii=False)
    assert (
        files("\ufeff" + pretty.replace("\n", "\r\n"))
        == files(json.dumps({"rev": "1", "flows": SMALL}))
        == files(pretty)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(SMALL)[:-20], "cut short"),
        ("", "empty"),
        ("```json\n[]\n```", "not JSON: it starts with '```json'"),
        ('[\n"é",\n]', r"trailing comma.*line 3"),
        (
            '{"nodes": [{"id": "1", "type": "n8n-nodes-base.set"}], "connections": {}}',
            "no flow of a known kind",
        ),
        ('[{"id": 1, "type": "book"}]', "no flow of a known kind"),
        ('[{"id": "a", "type": "tab"}]', "no node"),
        ("[" * 5000 + "]" * 5000, "nested"),
    ],
    ids=range(8),
)
def test_a_broken_or_foreign_file_gets_a_clear_error(project, text, message):
    with pytest.raises(HeadraceError, match=message):
        import_text("main.json", text, Project(project.root))


def test_subflows_that_multiply_without_end_are_refused(project):
    nodes = [node("top", "subflow:0")]
    for level in range(12):
        nodes += [{"id": str(level), "type": "subflow"}]
        nodes += [node(f"{level}-{copy}", f"subflow:{level + 1}", z=str(level)) for copy in range(5)]
    with pytest.raises(HeadraceError, match="subflows written out"):
        import_text("main.json", json.dumps(nodes), Project(project.root))
