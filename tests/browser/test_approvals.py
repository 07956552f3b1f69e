import asyncio

import pytest

from headrace.integrations.browser.pool import BrowserPool
from tests.browser.pages import click, drive, fill, on, posts, redirect, serve, task, told
from tests.processes import until

ASKS = "approval: {before: submit}"
FORM = """<p>Total: {total}</p><form method=post><input type=hidden name=csrf value={csrf}>
    <input name=name aria-label=Name><label><input type=checkbox name=news> News</label><button>Send</button></form>"""
FILL_AND_SEND = [fill('"Name"', "Ada"), click('"News"'), click('"Send"')]


@pytest.fixture
def shop(site):
    """A form behind a session cookie, with a token that is new on each visit."""
    state = {"total": 10}

    def form(request):
        return (
            FORM.format(csrf=len(site.received), **state) if "session" in request.cookies else "Who are you?"
        )

    serve(site, {"/": lambda _: redirect("/form", session="1"), "/form": form, "POST /form": "Thanks"})
    return state


async def pending(project):
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    return approval


async def decide(project, approved=True):
    approval = await pending(project)
    await project.agent.decide(approval["id"], approved)
    return await project.agent.result(approval["runId"])


def visits(site):
    return sum((each.method, each.path) == ("GET", "/form") for each in site.received)


async def test_a_form_waits_with_its_url_values_and_screenshot_and_goes_on_in_the_same_page(
    project, mock, site, shop
):
    drive(mock, FILL_AND_SEND)
    agent = await project.open(task(site.url, ASKS))
    assert (await agent.invoke("start")).status == "approval"
    shown = (await pending(project))["arguments"]
    assert (shown["url"], shown["fields"]) == (f"{site.url}/form", {"name": "Ada", "news": "on"})
    assert (await project.api("GET", f"/files/{shown['screenshot']}")).content[:2] == b"\xff\xd8"
    assert posts(site) == []
    assert "Thanks" in (await decide(project)).output["result"]
    assert (len(posts(site)), visits(site), len(mock.requests)) == (1, 1, 2)

    await agent.invoke("start")
    run = await decide(project, approved=False)
    assert ((await agent.trace(run.id))["steps"][-1]["port"], len(posts(site))) == ("rejected", 1)
    assert not agent.engine.service(BrowserPool).windows


@pytest.mark.parametrize("total", [10, 900])
async def test_after_a_restart_the_form_is_refilled_and_asked_about_again_if_it_differs(
    project, mock, site, shop, total
):
    drive(mock, FILL_AND_SEND)
    await (await project.open(task(site.url, ASKS))).invoke("start")
    await project.crash()
    shop["total"] = total
    run = await decide(project)
    if total != 10:
        assert (run.status, posts(site)) == ("approval", [])
        run = await decide(project)
    assert (run.status, visits(site), len(mock.requests)) == ("completed", 2, 2)
    assert [body.partition("&")[2] for _, body in posts(site)] == ["name=Ada&news=on"]


async def test_what_a_script_sends_waits_too_and_when_narrows_it(project, mock, site):
    page = """<input id=sum aria-label=Sum>
        <button onclick="fetch('/draft', {method: 'POST'})">Save</button>
        <div style="cursor: pointer" onclick="history.pushState(0, '', '#paying');
            fetch('/pay', {method: 'POST', body: sum.value}).then(() => innerText = 'Paid')">Pay</div>
        <form method=post action=/plan><select name=plan aria-label=Plan onchange="form.submit()">
        <option>free<option>gold</select></form>"""
    serve(site, {"/": page, "/pay": "", "/draft": "", "/plan": "Upgraded"})
    drive(
        mock, [fill('"Sum"', "20"), click('"Save"'), click("Pay")], on("select", '"Plan"', options=["gold"])
    )
    await (await project.open(task(site.url, """approval: {when: "!to.endsWith('/draft')"}"""))).invoke(
        "start"
    )
    request = {"method": "POST", "url": f"{site.url}/pay", "body": "20"}
    assert ((await pending(project))["arguments"]["requests"], posts(site)) == ([request], [("/draft", "")])
    await project.crash()
    await decide(project)
    assert "Paid" in told(mock.requests[-1])
    assert posts(site) == [("/draft", ""), ("/pay", "20")]
    assert "Upgraded" in (await decide(project)).output["result"]
    assert posts(site)[2:] == [("/plan", "plan=gold")]


@pytest.mark.parametrize("happened", [True, False])
async def test_a_submission_that_a_crash_cuts_off_is_uncertain(project, mock, site, happened):
    pages = {"/": FORM.format(total=1, csrf=1), "POST /": lambda _: asyncio.Future()}
    serve(site, pages)
    drive(mock, FILL_AND_SEND, *[click('"Send"')] * happened)
    await project.open(task(site.url, "onceKey: order-7"))
    run_id = (await project.api("POST", "/runs", {"trigger": "start"}, wait=False)).json()["id"]
    await until(lambda: posts(site))
    agent = await project.crash()
    pages["POST /"] = "Thanks"
    assert ((await agent.result(run_id)).status, len(posts(site))) == ("uncertain", 1)
    await agent.resolve(run_id, happened)
    run = await agent.result(run_id)
    if happened:  # The model tries once more, which needs a person although the task has no approval.
        assert "done once already" in (await pending(project))["summary"]
        assert len(posts(site)) == 1
    else:
        assert posts(site) == [("/", "csrf=1&name=Ada&news=on")] * 2
        assert (await agent.invoke("start")).output == run.output
        assert len(posts(site)) == 2


async def test_a_submission_that_gets_no_answer_is_uncertain_and_chromium_does_not_resend_it(
    project, mock, site
):
    serve(site, {"/": FORM.format(total=1, csrf=1), "POST /": lambda request: request.transport.abort()})
    drive(mock, click('"Send"'))
    run = await (await project.open(task(site.url))).invoke("start")
    assert (run.status, len(posts(site))) == ("uncertain", 1)


async def test_a_browser_that_dies_between_actions_is_replaced(project, mock, site, shop):
    drive(mock, fill('"Name"', "Ada"), click('"Send"'))
    agent = await project.open(task(site.url))
    scripted = mock.answer

    async def answer(request):
        if len(mock.requests) == 2:
            await (await agent.engine.service(BrowserPool).browser()).close()
        return scripted(request)

    mock.answer = answer
    assert "The browser was restarted" in (await agent.invoke("start")).output["result"]
    assert [body.partition("&")[2] for _, body in posts(site)] == ["name=Ada"]


async def test_a_task_with_the_same_once_key_waits_for_one_that_awaits_its_approval(
    project, mock, site, shop
):
    drive(mock, FILL_AND_SEND)
    agent = await project.open(task(site.url, f"{ASKS}, onceKey: order-7"))
    assert (await agent.invoke("start")).status == "approval"
    second = asyncio.create_task(agent.invoke("start"))
    assert not (await asyncio.wait([second], timeout=0.5))[0]
    first = await decide(project)
    assert ((await second).status, (await second).output, len(posts(site))) == ("completed", first.output, 1)
