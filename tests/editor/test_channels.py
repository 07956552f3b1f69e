"""Hand-overs, unsent messages, chats and the chat nodes' forms, in the browser."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.channels.relay import relay  # noqa: F401
from tests.channels.test_operating import DESK, hand_over, leave_unsent
from tests.channels.test_staff import AGENT, REFUND
from tests.editor.conftest import Editor
from tests.editor.test_operating import MARKUP, PIXEL
from tests.mock_models import Call

PHONE = {"width": 375, "height": 700}
NOTHING_OVERFLOWS = """() => [...document.querySelectorAll("html, .page, .handover")]
    .every((each) => each.scrollWidth <= each.clientWidth)"""


@pytest.fixture
def chat(relay):  # noqa: F811
    return relay


@pytest.fixture
def open_at(project, browser):
    async def open_tab(path):
        page = await browser.new_page()
        await page.goto(f"http://127.0.0.1:{project.port}/?token={project.agent.asgi.token}#{path}")
        return Editor(page, project)

    return open_tab


async def audit_at_both_widths(editor, screen):
    desktop = editor.page.viewport_size
    await editor.audit(screen)
    await editor.page.set_viewport_size(PHONE)
    await editor.page.wait_for_function(NOTHING_OVERFLOWS)
    await editor.page.set_viewport_size(desktop)


async def test_staff_answer_a_customer_by_keyboard_and_lose_no_text(project, chat, open_at):
    await project.open(DESK)
    await hand_over(project, chat)
    editor = await open_at("/inbox")
    page, log, reply = editor.page, editor.page.get_by_role("log"), editor.field("Reply")
    await page.get_by_role("link", name="Answer").press("Enter")
    await expect(reply).to_be_focused()
    await chat.send_file("photo.png", "image/png", PIXEL, MARKUP)
    await chat.send_file("page.html", "text/html", b"<script>window.ran = true</script>")
    await expect(log).to_contain_text(MARKUP)
    await expect(log.get_by_role("img", name="photo.png")).to_have_js_property("naturalWidth", 1)
    async with page.expect_download() as download:
        await editor.button("Download page.html").click()
    assert (await download.value).suggested_filename == "page.html"
    assert not await page.evaluate("window.ran")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("**/handovers/*/messages", lose_the_answer, times=1)
    await reply.fill("Hello, Ada.")
    await reply.press("Enter")
    await editor.sees("The server cannot be reached")
    await page.reload()
    await expect(reply).to_have_value("Hello, Ada.")
    await reply.press("Enter")
    await expect(reply).to_have_value("")
    await reply.fill("One more thing")
    await expect(log).to_contain_text("Hello, Ada.")
    await audit_at_both_widths(editor, "hand-over")

    await editor.button("Hand back").press("Enter")
    await editor.sees("has not been sent")
    await editor.field("Note").fill("solved")
    await editor.dialog.get_by_role("button", name="Hand back").press("Enter")
    await editor.sees("Your reply below was not sent.")
    await expect(reply).to_have_value("One more thing")
    assert (await chat.heard(3))[1:] == ["Hello, Ada.", "Back: solved"]


async def test_the_customer_who_has_waited_longest_is_reached_in_a_full_inbox(project, chat, open_at):
    agent = await project.open(DESK)
    for number in range(101):
        await agent.invoke("chat", {"message": f"person {number}.", "customer": {"name": f"Ann {number}"}})
    editor = await open_at("/inbox")
    await editor.button("Show older").click()
    first = editor.page.get_by_role("article").first
    await expect(first).to_contain_text("person 0.")
    await expect(first).to_contain_text("Ann 0")


async def test_unsent_messages_and_faults_are_shown_and_settled(project, chat, open_at):
    await project.open(DESK)
    await leave_unsent(project, chat)
    await hand_over(project, chat, sender="2")
    editor = await open_at("/inbox")
    page, cards = editor.page, editor.page.get_by_role("article")
    await expect(page.get_by_role("navigation").get_by_role("link", name="Inbox")).to_have_text("Inbox3")
    await audit_at_both_widths(editor, "inbox")
    await editor.button("Open conversation").first.click()
    await expect(page.get_by_role("region", name="What the customer saw")).to_contain_text("with 403")
    await audit_at_both_widths(editor, "conversation")

    await editor.go("Inbox")
    await cards.filter(has_text="was not sent").get_by_role("button", name="Dismiss").click()
    await expect(cards).to_have_count(2)
    await editor.button("Send again").click()
    await editor.sees("it will arrive twice")
    await editor.button("Send anyway").click()
    await expect(cards).to_have_count(1)
    assert await chat.heard(1) == ["You said unknown"]

    await editor.go("Runs")
    await page.get_by_placeholder("Any status").click()
    await page.get_by_role("option", name="With staff").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    chat.refuse = lambda message: web.Response(status=503)
    await chat.write("hi")
    await editor.go("Overview")
    await expect(page.get_by_role("article", name="chat")).to_contain_text("The relay answered with 503.")
    await expect(page.get_by_role("article", name="team")).to_contain_text("Healthy")
    await audit_at_both_widths(editor, "overview")


async def test_an_approval_leads_to_its_conversation(project, chat, mock, open_at):
    project.tools(REFUND)
    await project.open(AGENT)
    mock.script(Call("refund", {"order": "A-1", "amount": 250}))
    await chat.ask("Refund A-1")
    await chat.ask("Something else", sender="2")
    editor = await open_at("/inbox")
    await editor.button("Open conversation").click()
    await expect(editor.page.get_by_role("region", name="What the customer saw")).to_contain_text(
        "Refund A-1"
    )
    await chat.decide(True)
    await expect(editor.page.get_by_role("region", name="What the model sees")).to_contain_text(
        "Refunded 250"
    )
    await expect(editor.page.get_by_text("Something else")).to_have_count(0)


async def test_a_hand_over_is_tried_in_the_chat_panel(project, chat, open_at):
    await project.open(DESK)
    editor = await open_at("/flows/main")
    await editor.tab("Chat")
    await editor.say("person")
    await editor.field("Reply").fill("Staff here.")
    await editor.field("Reply").press("Enter")
    await expect(editor.page.get_by_role("log").locator(".bubble").last).to_contain_text("Staff here.")
    await expect(editor.node("person")).to_contain_text("With staff")
    await editor.go("Inbox")
    await editor.page.get_by_role("link", name="Answer").click()
    await expect(editor.page.get_by_role("log")).to_contain_text("Staff here.")
    assert chat.sent == []


async def test_the_forms_offer_channels_and_take_a_list_of_choices(project, chat, open_at):
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat}
          - {type: say, name: ask, text: Which one}
          - {type: handover, name: person, notify: {channel: chat, to: ops}}
          - {type: sendMessage, name: tell, text: Hello}
        edges: [{source: chat, target: ask}, {source: ask, target: person}, {source: person, target: tell}]
    """)
    editor = await open_at("/flows/main")
    page = editor.page
    for node, field in (("chat", "Channels"), ("person", "Channel"), ("tell", "Channel")):
        await editor.node(node).click()
        await page.get_by_role("combobox", name=field, exact=True).fill("te")
        await page.get_by_role("option", name="team").click()
        await page.keyboard.press("Tab")
    await editor.node("chat").click()
    await page.get_by_text("Notices", exact=True).click()
    await editor.button("Make it empty").first.click()
    await expect(editor.button("Use the default")).to_be_visible()
    await editor.node("ask").click()
    for choice in ("Yes, please", "No"):
        await editor.field("Choices").fill(choice)
        await page.keyboard.press("Enter")
    await editor.saved()
    nodes = (await project.api("GET", "/flows/main")).json()["nodes"]
    trigger, ask, person, tell = (node["settings"] for node in nodes)
    assert (trigger["channels"], trigger["notices"]) == (["team"], {"pending": ""})
    assert (ask["choices"], person["notify"]["channel"], tell["channel"]) == (
        ["Yes, please", "No"],
        "team",
        "team",
    )
