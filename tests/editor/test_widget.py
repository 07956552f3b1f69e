"""The chat widget in Chromium, on its own page and on a site that is as strict and as careless as sites get."""

import asyncio
import base64
import gzip
import json
import time

import jwt
import pytest
from aiohttp import web
from playwright.async_api import expect

from headrace.engine import operator
from headrace.integrations.channels.web_chat import routes
from headrace.server.http import serving
from headrace.store.chats import HandoverRow
from tests.channels.test_web import AGENT, ECHO, KEY, MENU, SIGNED_IN, STAFF
from tests.editor.conftest import AXE
from tests.mock_models import Answer
from tests.processes import until

GREETING = "Hello! How can I help?"
SAYS = ECHO % "You said {{input.message}}"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
HOST = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Shop</title>
<meta name="viewport" content="width=device-width"><link rel="stylesheet" href="/shop.css">
<script src="%s/widget.js"></script><main><h1>Shop</h1></main>"""
HOST_STYLES = """html { font-size: 6px } body > :not(main) { display: none !important }
button, p, div, textarea, body { color: #a00 !important; letter-spacing: 9px !important }"""
REFUSAL = {"status": 401, "json": {"code": "unauthorized"}, "headers": {"access-control-allow-origin": "*"}}
POLICY = "default-src 'none'; style-src 'self'; script-src {0}; connect-src {0}; require-trusted-types-for 'script'"


class Widget:
    def __init__(self, page):
        self.page = page
        self.field = page.get_by_role("textbox", name="Write a message")
        self.log = page.get_by_role("log")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def write(self, text):
        await self.field.fill(text)
        await self.field.press("Enter")

    async def shows(self, *texts):
        """These messages are stored and shown, in this order, and nothing else is."""
        await expect(self.log.locator(".bubble")).to_have_text(list(texts))
        await expect(self.page.locator(".bubble")).to_have_text([GREETING, *texts])

    async def audit(self):
        await self.page.evaluate(AXE.read_text())
        for scheme in ("dark", "light"):
            await self.page.emulate_media(color_scheme=scheme)
            await expect(self.page.locator(".root")).to_have_css("color-scheme", scheme)
            found = await self.page.evaluate("axe.run('headrace-chat', {preload: false})")
            assert [(rule["id"], rule["nodes"][0]["html"]) for rule in found["violations"]] == []


class Shop:
    """A project, and a site at another origin that embeds its widget."""

    def __init__(self, project, site, browser):
        self._project, self._site, self.browser = project, site, browser
        site.answer = self._answer

    async def open(self, flow=SAYS, **settings):
        channel = {"kind": "web", "origins": [self._site.url], **settings}
        self._project.settings(f"channels: {json.dumps({'site': channel})}")
        await self._project.open(flow)
        self.server = f"http://127.0.0.1:{self._project.port}"
        self.channel = f"{self.server}/channels/site"

    async def own_page(self):
        page = await self.browser.new_page()
        await page.goto(self.channel)
        return Widget(page)

    async def embedded(self, *, is_open=True):
        page = await self.browser.new_page()
        await page.goto(self._site.url)
        widget = Widget(page)
        if is_open:
            await widget.button("Open chat").click()
        return widget

    def _answer(self, request):
        if request.path == "/shop.css":
            return web.Response(text=HOST_STYLES, content_type="text/css")
        headers = {"content-security-policy": POLICY.format(self.server)}
        return web.Response(text=HOST % self.channel, content_type="text/html", headers=headers)


@pytest.fixture
def shop(project, site, browser):
    return Shop(project, site, browser)


def token(sub, seconds=600):
    return jwt.encode({"sub": sub, "exp": int(time.time()) + seconds}, KEY)


async def runs(project):
    return len(await project.agent.database.fetch("SELECT id FROM runs"))


async def test_the_script_is_small_and_is_fetched_once(project):
    project.settings("channels: {site: {kind: web}}")
    await project.open(SAYS)
    script = await project.http.get("/channels/site/widget.js")
    assert int(script.headers["content-length"]) < 40_000 and len(gzip.compress(script.content)) < 40_000
    again = await project.http.get(
        "/channels/site/widget.js", headers={"if-none-match": script.headers["etag"]}
    )
    assert again.status_code == 304


async def test_an_answer_is_shown_while_it_is_written(shop, mock):
    await shop.open(AGENT)
    widget, thinking = await shop.embedded(), asyncio.Event()

    async def answer(_):
        await thinking.wait()
        return Answer("One two three four five.", stall_after=4)

    mock.answer = answer
    await expect(widget.field).to_be_focused()
    await widget.write("Count")
    await expect(widget.page.get_by_role("img", name="Typing")).to_be_visible()
    thinking.set()
    await expect(widget.page.locator(".bubble").last).to_contain_text("One two")
    await expect(widget.log.locator(".bubble")).to_have_text(["Count"])


async def test_the_conversation_is_there_once_after_a_reload_and_in_a_second_tab(shop, mock):
    await shop.open(AGENT)
    first, second = await shop.embedded(), await shop.embedded()
    mock.script("One two three four five.")
    await first.write("Count")
    await first.shows("Count", "One two three four five.")
    await second.shows("Count", "One two three four five.")
    await first.page.reload()
    await first.shows("Count", "One two three four five.")
    for name, value in (("color", "rgb(23, 26, 33)"), ("letter-spacing", "normal"), ("font-size", "15px")):
        await expect(first.log.locator("p").last).to_have_css(name, value)
    await first.audit()


async def test_markdown_is_shown_and_nothing_in_it_runs_or_is_fetched(shop, mock, other_site):
    await shop.open(AGENT, title="</title><script>alert(1)</script>")
    mock.script(
        "**Bold** &amp; &#x41; `a &lt; b` and one *\n\n| A | B |\n|---|--:|\n| 1<br>2 | 😀 |\n\n3. three\n4. four\n\n"
        f"<script>alert(1)</script>\n\n<img src='{other_site.url}/a'> ![chart]({other_site.url}/b?q=text) "
        "[run](javascript:alert(1)) [data](data:text/html,x) [near](/api/runs) [shop](https://shop.example/?a=1&b=2)"
    )
    widget = await shop.own_page()
    await widget.write("**mine** <b>stays</b>")
    own, answer = widget.log.locator(".bubble").first, widget.log.locator(".markdown")
    await expect(own).to_have_text("**mine** <b>stays</b>")
    await expect(answer.locator("p").first).to_have_text("Bold & A a &lt; b and one *")
    await expect(answer.get_by_role("cell")).to_have_text(["12", "😀"])
    await expect(answer.locator("ol")).to_have_attribute("start", "3")
    await expect(answer).to_contain_text("<script>alert(1)</script>")
    links = await answer.get_by_role("link").evaluate_all("links => links.map((link) => link.href)")
    assert [link for link in links if "/a" not in link] == [
        f"{other_site.url}/b?q=text",
        "https://shop.example/?a=1&b=2",
    ]
    await expect(widget.log.locator("img, script")).to_have_count(0)
    await expect(widget.page).to_have_title("</title><script>alert(1)</script>")
    assert other_site.received == []
    await widget.audit()


async def test_a_choice_is_one_turn_and_then_closed(shop, project):
    await shop.open(MENU)
    widget = await shop.embedded()
    await widget.write("Hello")
    await expect(widget.button("Tea")).to_be_enabled()
    await widget.audit()
    await widget.button("Tea").evaluate("button => { button.click(); button.click() }")
    await widget.shows("Hello", "Which?", "Tea", "Picked Tea.")
    await widget.page.reload()
    await expect(widget.button("Coffee")).to_be_disabled()
    assert await runs(project) == 2


async def test_a_message_whose_response_is_lost_is_one_turn(shop, project):
    await shop.open()
    widget, tries = await shop.own_page(), []

    async def lose_the_first(route):
        tries.append(response := await route.fetch())
        await route.abort() if len(tries) == 1 else await route.fulfill(response=response)

    await widget.page.route("**/messages", lose_the_first)
    await widget.field.fill("a")
    await widget.button("Send").evaluate("button => { button.click(); button.click() }")
    await until(lambda: len(tries) == 2)
    await widget.shows("a", "You said a")
    assert await runs(project) == 1


async def test_messages_that_failed_are_sent_in_order_on_retry(shop):
    await shop.open()
    widget = await shop.own_page()
    await widget.write("a")
    await widget.shows("a", "You said a")
    await widget.page.route("**/messages", lambda route: route.abort())
    await widget.write("b")
    await widget.write("c")
    await expect(widget.page.get_by_text("Sending…")).to_have_count(2)
    await expect(widget.page.get_by_role("alert")).to_have_text(["Not sent. Try again"] * 2)
    await widget.audit()
    await widget.page.unroute("**/messages")
    await widget.button("Try again").last.click()
    await widget.shows("a", "You said a", "b", "You said b", "c", "You said c")


async def test_a_message_that_did_not_go_out_is_sent_once_from_the_next_page(shop, project):
    await shop.open()
    widget = await shop.own_page()
    await widget.write("a")
    await widget.shows("a", "You said a")

    async def lose_the_response(route):
        await route.fetch()
        await route.abort()

    await widget.page.route("**/messages", lose_the_response)
    await widget.write("b")
    await widget.write("c")
    await expect(widget.log).to_contain_text("You said b")
    await widget.page.close()
    for widget in await asyncio.gather(shop.own_page(), shop.own_page()):
        await widget.shows("a", "You said a", "b", "You said b", "c", "You said c")
    assert await runs(project) == 3


async def test_typed_text_is_still_there_on_the_sites_next_page(shop):
    await shop.open()
    widget = await shop.embedded()
    await widget.field.fill("Half a thought")
    await widget.page.reload()
    await expect(widget.field).to_have_value("Half a thought")
    await widget.field.press("Enter")
    await widget.shows("Half a thought", "You said Half a thought")
    await widget.page.reload()
    await widget.shows("Half a thought", "You said Half a thought")
    await expect(widget.field).to_have_value("")


async def test_leaving_the_page_asks_first_while_a_file_is_unsent(shop):
    await shop.open()
    widget = await shop.own_page()
    await widget.page.route("**/messages", lambda route: route.abort())
    file = {"name": "dot.png", "mimeType": "image/png", "buffer": PNG}
    await widget.page.locator("input[type=file]").set_input_files(file)
    await widget.button("Send").click()
    async with widget.page.expect_event("dialog", timeout=10_000) as asked:
        await widget.page.close(run_before_unload=True)
    await (await asked.value).dismiss()


async def test_a_message_outlasts_an_expired_token_but_not_a_sign_out(shop):
    await shop.open(**SIGNED_IN)
    widget = await shop.embedded()

    async def write_as_the_token_expires(text):
        await widget.page.route("**/messages", lambda route: route.fulfill(**REFUSAL))
        await widget.write(text)
        await expect(widget.page.get_by_text("Please sign in to chat.")).to_be_visible()
        await widget.page.unroute("**/messages")

    await widget.page.evaluate("token => HeadraceChat.signIn(token)", token("ann"))
    await write_as_the_token_expires("a")
    await widget.page.evaluate("token => HeadraceChat.signIn(token)", token("ann"))
    await widget.shows("a", "You said a")
    await write_as_the_token_expires("Private")
    await widget.page.evaluate("HeadraceChat.signOut()")
    assert "Private" not in await widget.page.evaluate("JSON.stringify([localStorage, sessionStorage])")


async def test_what_staff_write_while_the_server_is_out_of_reach_arrives_and_is_counted(shop, project):
    await shop.open(STAFF)
    with serving.listen("127.0.0.1", 0) as listener:
        shop.server = serving.url_of(listener)
        shop.channel, port = f"{shop.server}/channels/site", listener.getsockname()[1]
        async with serving.accepting(project.agent.asgi.handle, listener, grace=0):
            widget = await shop.embedded()
            await widget.write("A person, please")
            await expect(widget.log.locator(".bubble")).to_have_count(2)
    await expect(widget.page.get_by_role("status")).to_have_text("Reconnecting…")
    await widget.page.keyboard.press("Escape")
    await expect(widget.button("Open chat")).to_be_focused()
    [handover] = await project.agent.engine.store.find(HandoverRow)
    await operator.write_to_customer(project.agent.engine, handover.id, "m1", "Here I am.", None)
    with serving.listen("127.0.0.1", port) as listener:
        async with serving.accepting(project.agent.asgi.handle, listener, grace=0):
            await widget.button("Open chat. New messages: 1").press("Enter")
            await expect(widget.log.locator(".staff")).to_have_text("StaffHere I am.")
            await expect(widget.log.locator(".bubble")).to_have_count(3)
            await widget.audit()


async def test_files_go_both_ways(shop):
    await shop.open("""
        nodes:
          - {type: chatTrigger, name: chat, gather: 0}
          - {type: sendMessage, name: back, attachments: "{{input.attachments}}"}
        edges: [{source: chat, target: back}]
    """)
    widget = await shop.embedded()
    picker = widget.page.locator("input[type=file]")
    await picker.set_input_files({"name": "big.bin", "mimeType": "text/plain", "buffer": bytes(9 * 2**20)})
    await expect(widget.page.get_by_role("alert")).to_have_text("That is too much for one message.")
    await widget.button("Remove big.bin").click()
    await picker.set_input_files(
        [
            {"name": "dot.png", "mimeType": "image/png", "buffer": PNG},
            {"name": "Prüfung.svg", "mimeType": "image/svg+xml", "buffer": b"<svg/>"},
        ]
    )
    await widget.button("Send").click()
    answer = widget.log.locator(".agent")
    await expect(answer.locator("canvas")).to_have_js_property("width", 1)
    async with widget.page.expect_download() as started:
        await answer.get_by_role("button", name="Prüfung.svg").click()
    download = await started.value
    assert (download.suggested_filename, (await download.path()).read_bytes()) == ("Prüfung.svg", b"<svg/>")
    await widget.audit()


async def test_earlier_messages_are_loaded_on_request(shop, monkeypatch):
    monkeypatch.setattr(routes, "PAGE_SIZE", 3)
    await shop.open()
    widget = await shop.own_page()
    await widget.write("a")
    await widget.shows("a", "You said a")
    await widget.write("b")
    await widget.shows("a", "You said a", "b", "You said b")
    await widget.page.reload()
    await widget.button("Show earlier messages").click()
    await widget.shows("a", "You said a", "b", "You said b")


async def test_a_token_is_refreshed_and_the_next_customer_sees_nothing_of_the_last(shop, project):
    await shop.open(**SIGNED_IN)
    urls, tokens, user = [], [], {"name": "ann"}
    shop.browser.on("request", lambda request: urls.append(request.url))

    def fresh_token():
        tokens.append(token(user["name"], 600 if tokens else 2))
        return tokens[-1]

    await shop.browser.expose_function("freshToken", fresh_token)
    widget = await shop.embedded()
    await expect(widget.page.get_by_text("Please sign in to chat.")).to_be_visible()
    await widget.page.evaluate("HeadraceChat.signIn(freshToken)")
    await widget.write("Mine")
    await widget.field.fill("Half a thought")
    await until(lambda: len(tokens) == 2)
    await project.http.post("/webhook/hook", json={"to": "ann"})
    await widget.shows("Mine", "You said Mine", "Shipped.")
    await expect(widget.field).to_have_value("Half a thought")

    await widget.page.evaluate("token => HeadraceChat.signIn(token)", token("bob"))
    await expect(widget.field).to_have_value("")
    await widget.write("His")
    await widget.shows("His", "You said His")
    await widget.page.evaluate("HeadraceChat.signOut()")
    await expect(widget.page.locator(".bubble")).to_have_count(0)
    kept = await widget.page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert not any(each in text for each in (*tokens, "Mine", "His") for text in (kept, *urls))


async def test_a_message_is_not_sent_as_the_customer_whom_a_refresh_brings(shop, project):
    await shop.open(**SIGNED_IN)
    widget = await shop.embedded()
    await widget.page.evaluate(
        "tokens => HeadraceChat.signIn(() => tokens.shift())", [token("ann"), token("bob")]
    )
    await widget.write("a")
    await widget.shows("a", "You said a")
    await widget.page.route("**/messages", lambda route: route.fulfill(**REFUSAL), times=1)
    await widget.write("From Ann")
    await widget.shows()
    await widget.write("b")
    await widget.shows("b", "You said b")
    assert await runs(project) == 2


async def test_signing_out_forgets_an_anonymous_visitor_in_every_tab(shop):
    await shop.open()
    first, second = await shop.embedded(), await shop.embedded()
    await first.write("a")
    await second.shows("a", "You said a")
    await first.page.evaluate("HeadraceChat.signOut()")
    await second.shows()
    await second.write("b")
    await first.shows("b", "You said b")


async def test_it_works_under_a_prefix(shop, project):
    await shop.open()

    def mounted(request):
        assert request.path.startswith("/agents/")
        request.root, request.path = "/agents", request.path.removeprefix("/agents")
        return project.agent.asgi.handle(request)

    with serving.listen("127.0.0.1", 0) as listener:
        async with serving.accepting(mounted, listener, grace=0):
            shop.channel = f"{serving.url_of(listener)}/agents/channels/site"
            widget = await shop.own_page()
            await widget.write("a")
            await widget.page.goto(f"{shop.channel}/")
            await widget.write("b")
            await expect(widget.log).to_contain_text("You said b")


async def test_on_a_phone_it_fills_the_screen_and_can_read_from_the_right(shop):
    await shop.open(language="ar", color="#fd0", labels={"close": "إغلاق"})
    widget = await shop.embedded()
    await widget.page.set_viewport_size({"width": 360, "height": 640})
    await widget.write(f"مرحبا {'x' * 200}")
    await expect(widget.log.locator(".bubble")).to_have_count(2)
    assert await widget.page.locator("dialog:modal").bounding_box() == {
        "x": 0,
        "y": 0,
        "width": 360,
        "height": 640,
    }
    own, answer = [await each.bounding_box() for each in await widget.log.locator(".bubble").all()]
    assert 0 < own["x"] < answer["x"] and answer["x"] + answer["width"] < 360
    await widget.audit()
    await widget.button("إغلاق").click()
    await expect(widget.button("Open chat")).to_be_focused()


async def test_sources_are_numbered_and_only_an_address_is_a_link(shop):
    await shop.open()
    citations = [
        {"source": "manual.pdf", "page": 3},
        {"source": "https://shop.example/a", "title": "Returns"},
    ]
    text = "Yes [manual.pdf p. 3], for free [https://shop.example/a]."
    message = {
        "id": "01",
        "sender": "agent",
        "at": "2027-01-01T00:00:00Z",
        "text": text,
        "citations": citations,
    }
    history = json.dumps({"type": "history", "messages": [message], "hasEarlier": False})
    await shop.browser.route("**/events", lambda route: route.fulfill(body=f"data: {history}\n\n"))
    widget = await shop.own_page()
    await widget.write("a")
    await expect(widget.log).to_contain_text("Yes [1], for free [2].")
    sources = widget.page.get_by_role("list", name="Sources")
    await expect(sources.get_by_role("listitem")).to_have_text(["manual.pdf, p. 3", "Returns"])
    await expect(sources.get_by_role("link")).to_have_attribute("href", "https://shop.example/a")
