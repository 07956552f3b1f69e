import asyncio
import sys
import time

import pytest
from aiohttp import web

from headrace.integrations.browser import pool
from headrace.operations import retention
from headrace.testing.shadow import shadow
from tests.browser.pages import click, drive, fill, on, posts, redirect, serve, task, told
from tests.mock_models import Call
from tests.processes import until

LOGIN = """<form method=post action=/login><label>User <input name=user></label>
    <label>Password <input name=password type=password></label><button>Log in</button></form>"""
SHOP = {
    "/": lambda request: (
        "<form action=/search><input name=q aria-label=Search></form>"
        if "session" in request.cookies
        else LOGIN
    ),
    "POST /login": lambda request: redirect("/", session="a-private-cookie"),
    "/search": lambda request: f"<a href=/order>Order the {request.query['q']}</a>",
    "/order": """<form method=post><label>Size <select name=size><option>S<option value=l>Large</select></label>
        <label><input type=checkbox name=gift> Gift</label><button>Next</button></form>""",
    "POST /order": """<form method=post action=/pay><label>Day <input type=date name=day></label>
        <label>Note <textarea name=note></textarea></label><button>Pay</button></form>""",
    "POST /pay": "<title>Thanks</title><h1>Order 41 is placed</h1>",
}
LOG_IN = [fill('"User"', "zoë"), on("typeSecret", '"Password"', secret="password"), click('"Log in"')]
PASSWORD = "secrets: {password: '${secret.SHOP_PASSWORD}'}"


async def test_a_login_a_search_and_a_form_of_two_pages_then_the_profile_keeps_the_login(
    project, mock, site, monkeypatch
):
    monkeypatch.setenv("SHOP_PASSWORD", "correct horse")
    serve(site, SHOP)
    drive(
        mock,
        LOG_IN,
        [fill('"Search"', "kettle"), on("press", '"Search"', key="Enter")],
        click("Order the kettle"),
        [on("select", '"Size"', options=["Large"]), click('"Gift"'), click('"Next"')],
        [fill('"Day"', "2030-01-31"), fill('"Note"', "a\nb"), click('"Pay"')],
        {"order": 41},
    )
    schema = "outputSchema: {type: object, required: [order]}"
    agent = await project.open(task(site.url, f"{PASSWORD}, {schema}, profile: '{{{{input}}}}'"))
    run = await agent.invoke("start", "zoe")
    assert run.error is None
    assert (run.output["result"], run.output["title"], run.output["steps"]) == ({"order": 41}, "Thanks", 12)
    assert posts(site) == [
        ("/login", "user=zo%C3%AB&password=correct+horse"),
        ("/order", "size=l&gift=on"),
        ("/pay", "day=2030-01-31&note=a%0D%0Ab"),
    ]
    assert "Order 41 is placed" in told(mock.requests[-1])
    assert all(str(request.messages).count("# Page") == 1 for request in mock.requests)

    steps = [each for each in (await agent.trace(run.id))["effects"] if each["kind"] == "browser"]
    assert [each["arguments"]["action"] for each in steps[:4]] == ["open", "type", "typeSecret", "click"]
    for step in steps:
        file = await project.api("GET", f"/files/{step['result']['screenshot']}")
        assert (file.headers["content-type"], file.content[:2]) == ("image/jpeg", b"\xff\xd8")
    assert (await project.http.get(f"/api/files/{run.output['screenshot']}")).status_code == 401
    assert not any(b"a-private-cookie" in path.read_bytes() for path in project.root.glob(".headrace/*.db*"))
    await retention.sweep(agent.database, time.time() + 1)
    assert (await project.api("GET", f"/files/{run.output['screenshot']}")).status_code == 404

    async def is_logged_in(profile):
        await agent.invoke("start", profile)
        return "Search" in told(mock.requests[-1])

    drive(mock, {"order": 0})
    assert [await is_logged_in("zoe"), await is_logged_in("max")] == [True, False]
    await project.api("DELETE", "/browser/profiles/zoe")
    assert not await is_logged_in("zoe")


async def test_tasks_that_overlap_on_one_profile_keep_each_others_changes(project, mock, site):
    both_are_open, opened = asyncio.Event(), []

    async def change(request):
        name = request.query["name"]
        if name in "ab":
            opened.append(name)
            both_are_open.set() if len(opened) == 2 else await both_are_open.wait()
        script = {
            "first": "document.cookie = 'old=1'; document.cookie = 'token=1'",
            "a": "document.cookie = 'a=1'; document.cookie = 'old=; max-age=0'; localStorage.a = 1",
            "b": "document.cookie = 'b=1'; document.cookie = 'token=2'; localStorage.b = 1",
            "last": "document.title = [...document.cookie.split('; '), ...Object.keys(localStorage)].sort()",
        }[name]
        return f"<script>{script}</script>"

    serve(site, {"/": change})
    agent = await project.open(task(f"{site.url}/?name={{{{input}}}}", "profile: shop"))
    await agent.invoke("start", "first")
    await asyncio.gather(agent.invoke("start", "a"), agent.invoke("start", "b"))
    assert (await agent.invoke("start", "last")).output["title"] == "a,a=1,b,b=1,token=2"


async def test_fields_that_commit_on_blur_want_a_suggestion_or_are_filled_by_script(project, mock, site):
    page = """<form method=post><input type=hidden name=kept><input type=hidden name=city>
        <input aria-label=Amount onblur="kept.value = value = Number(value).toFixed(2)">
        <input aria-label=City role=combobox onblur="setTimeout(() => menu.innerHTML = '', 200)"
            onkeyup="clearTimeout(window.t); t = setTimeout(() => menu.innerHTML = '<li role=option>Zürich', 250)">
        <ul id=menu onclick="forms[0].city.value = 'ZRH'; area.value = 'ZH'"></ul>
        <input aria-label=Area name=area id=area readonly><input aria-label=Mail name=mail required>
        <button>Send</button></form>"""
    serve(site, {"/": page, "POST /": "Saved"})
    drive(
        mock,
        fill('"Amount"', "7"),
        fill('"City"', "Zü"),
        click("Zürich"),
        [fill('"Area"', "BE"), click('"Send"')],
        click('"Send"'),
        [fill('"Mail"', "z@example.org"), click('"Send"')],
    )
    run = await (await project.open(task(site.url))).invoke("start")
    said = [told(request) for request in mock.requests]
    assert 'The field holds "7.00"' in said[1]
    assert "Suggestions have appeared" in said[2]
    assert ": ZH" in said[3]
    assert "The page fills this field itself" in mock.requests[4].messages[-2][1]
    assert "because the action before it failed" in said[4]
    assert "The form was not sent. mail:" in said[5]
    assert posts(site) == [("/", "kept=7.00&city=ZRH&area=ZH&mail=z%40example.org")]
    assert "Saved" in run.output["result"]


async def test_tabs_frames_uploads_and_downloads(project, mock, site, tmp_path):
    report = web.Response(
        body=b"\xff\x00a,b", headers={"content-disposition": 'attachment; filename="a b.csv"'}
    )
    serve(
        site,
        {
            "/": "<a href=/tab target=_blank>Open</a>",
            "/tab": "<p>Terms apply</p><a href=/report>Report</a><iframe src=/frame></iframe>",
            "/frame": """<form method=post enctype=multipart/form-data onsubmit="return confirm('Sure?')">
                <input type=file name=cv aria-label=CV><button>Apply</button></form>""",
            "POST /frame": "Received",
            "/report": report,
        },
    )
    project.write("files/cv.txt", "my life")
    (tmp_path / "outside.txt").write_text("not ours")
    (project.root / "files/link.txt").symlink_to(tmp_path / "outside.txt")
    refused = ["headrace.yaml", "files/../headrace.yaml", "files/link.txt"]
    drive(
        mock,
        click('"Open"'),
        Call("tab", {"number": 2}),
        *(on("upload", '"CV"', paths=[path]) for path in refused),
        [on("upload", '"CV"', paths=["files/cv.txt"]), click('"Apply"')],
        click('"Report"'),
        Call("read"),
    )
    run = await (await project.open(task(site.url))).invoke("start")
    said = [told(request) for request in mock.requests]
    assert "Tab 2 has opened" in said[1]
    assert all("may not be uploaded" in each for each in said[3:6])
    assert "Received" in said[6]
    assert 'The page said "Sure?"' in said[6]
    assert "my life" in posts(site)[0][1]
    assert "# Text\nTerms apply" in said[8]
    [download] = run.output["downloads"]
    assert (download["name"], download["data"]) == ("a b.csv", b"\xff\x00a,b")
    file = await project.api("GET", f"/files/{download['id']}")
    assert (file.content, file.headers["content-disposition"][:10]) == (b"\xff\x00a,b", "attachment")


async def test_a_task_that_cannot_be_done_fails_and_says_why(project, mock, site):
    serve(site, {"/": "<button>Again</button>"})
    agent = await project.open(task(site.url, "maxSteps: 3"))
    drive(mock, Call("click", {"ref": "e99"}), Call("giveUp", {"reason": "There is no form."}))
    assert (await agent.invoke("start")).error["message"] == "The model gave up: There is no form."
    assert "has no ref" in told(mock.requests[-1])
    drive(mock, [Call("look")] * 9)
    run = await agent.invoke("start")
    assert "after 3 actions" in run.error["message"]
    assert sum(each["kind"] == "browser" for each in (await agent.trace(run.id))["effects"]) == 4


async def test_windows_are_bounded_and_share_no_cookies(project, mock, site, monkeypatch):
    monkeypatch.setattr(pool, "MAX_ACTIVE", 2)
    serve(site, {"/": lambda request: redirect("/home", seen="1"), "/home": "Home"})
    agent = await project.open(task(site.url))
    open_windows = []
    mock.answer = lambda request: (
        open_windows.append(len(agent.engine.service(pool.BrowserPool).windows)) or "ok"
    )
    runs = await asyncio.gather(*(agent.invoke("start") for _ in range(4)))
    assert ([run.status for run in runs], max(open_windows)) == (["completed"] * 4, 2)
    assert not any("cookie" in each.headers for each in site.received if each.path == "/")
    assert not agent.engine.service(pool.BrowserPool).windows


async def test_shadow_mode_reads_pages_and_changes_nothing(project, mock, site):
    serve(site, SHOP)
    drive(mock, [fill('"User"', "zoe"), click('"Log in"')], Call("look"))
    agent = await project.open(task(site.url))
    shadow(agent.engine)
    run = await agent.invoke("start")
    assert (run.status, posts(site)) == ("completed", [])
    assert "zoe" not in run.output["result"]


async def test_a_missing_browser_says_how_to_get_one(project, site, monkeypatch):
    monkeypatch.setattr(pool, "_PROGRAMS", ())
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(project.root))
    run = await (await project.open(task(site.url))).invoke("start")
    assert "apt install chromium" in run.error["message"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("secrets: [PIN]", 'say where "PIN" may be typed'),
        ("uploads: ../*", "is not inside the project"),
        ("allowedHosts: ['a*.example']", "is not a host"),
        ("startUrl: shop.example", "must start with http"),
        ("approval: {before: click}", "submit"),
    ],
)
def test_the_check_names_a_wrong_setting(project, settings, words):
    project.flow(f"nodes: [{{type: browserTask, name: browse, prompt: Go, {settings}}}]")
    assert words in "\n".join(project.problems())


async def test_with_no_model_anywhere_it_is_gpt_4o(project):
    project.write("headrace.yaml", "")
    agent = await project.open(task("http://127.0.0.1:1"))
    assert agent.engine.graph.nodes["main/browse"]._model(agent.engine) == "gpt-4o"


async def test_a_task_that_waits_for_a_place_can_be_cancelled(project, site, monkeypatch):
    monkeypatch.setattr(pool, "MAX_ACTIVE", 0)
    agent = await project.open(task(site.url))
    waiting = asyncio.create_task(agent.invoke("start"))

    async def runs():
        return (await project.api("GET", "/runs")).json()["items"]

    await until(runs)
    await agent.cancel((await runs())[0]["id"])
    assert (await asyncio.wait_for(waiting, 5)).status == "cancelled"


async def test_without_the_extra_the_check_and_the_run_say_how_to_get_it(project, site, monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    agent = await project.open(task(site.url))
    assert 'pip install ".[browser]"' in project.problems()[0]
    assert 'pip install ".[browser]"' in (await agent.invoke("start")).error["message"]


async def test_a_task_with_only_a_prompt_starts_on_a_blank_page(project, mock, site):
    serve(site, {"/": "<h1>Support</h1>"})
    project.settings(f"network: {{allow: ['{site.address}']}}")
    drive(mock, Call("navigate", {"url": site.url}))
    run = await (await project.open(task("").replace('startUrl: "",', ""))).invoke("start")
    assert "about:blank" in told(mock.requests[0])
    assert 'heading "Support"' in run.output["result"]


async def test_an_idle_chromium_is_closed_and_the_next_task_starts_another(project, site, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    agent = await project.open(task(site.url))
    assert (await agent.invoke("start")).status == "completed"
    await until(lambda: agent.engine.service(pool.BrowserPool)._browser is None)
    assert (await agent.invoke("start")).status == "completed"
