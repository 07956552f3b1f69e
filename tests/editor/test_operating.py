"""Test runs, and the pages for runs, the inbox, conversations and the overview, in the browser."""

import asyncio
import base64
import re

from aiohttp import web
from playwright.async_api import expect

from tests.mock_models import Call
from tests.processes import until

MARKUP = '<img src=x onerror="window.ran = true"><b>bold</b>'
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
HELPDESK = """
    name: Helpdesk
    nodes:
      - {type: webhookTrigger, name: request, path: help}
      - {type: promptNode, name: ask, prompt: Ask what they need., humanInTheLoop: true, canStayOnNode: true}
      - {type: jumpToNode, name: hand-over, targetNodeId: refunds/start}
    edges:
      - {source: request, target: ask}
      - {source: ask, target: hand-over, type: promptCondition, prompt: They want a refund.}
"""
REFUNDS = """
    name: Refunds
    nodes:
      - {type: trigger, name: start}
      - {type: set, name: note, memory: {topic: refund}}
      - {type: say, name: confirm, text: Your refund is on its way.}
    edges:
      - {source: start, target: note}
      - {source: note, target: confirm}
"""


async def test_a_yaml_conversation_is_held_followed_and_cleared(project, mock, open_editor):
    project.flow(REFUNDS, "refunds")
    editor = await open_editor(HELPDESK)
    page = editor.page
    await expect(editor.button("They want a refund.")).to_be_visible()
    await editor.tab("Chat")
    await page.locator("input[type=file]").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": PIXEL}
    )
    await expect(editor.button("Remove image")).to_be_visible()
    mock.script(MARKUP)
    await editor.say("Hello")
    assert base64.b64encode(PIXEL).decode() in str(mock.requests[-1].body)
    assert mock.requests[-1].body["stream"]
    await expect(page.get_by_role("log")).to_contain_text(MARKUP)

    release = asyncio.Event()

    async def route(request):
        await release.wait()
        return Call(next(iter(request.tools)))

    mock.answer = route
    saying = asyncio.create_task(editor.say("I want my money back"))
    await expect(editor.nodes.get_by_role("img", name="running")).to_be_visible()
    release.set()
    await saying
    await expect(page.get_by_role("log")).to_contain_text("Your refund is on its way.")
    await editor.audit("conversation")

    await editor.button("Open start").click()
    await expect(page.get_by_role("heading", name="Refunds")).to_be_visible()
    await expect(editor.node("start")).to_have_class(re.compile("selected"))

    await editor.go("Conversations")
    messages = page.get_by_role("region", name="Messages")
    await expect(messages).to_contain_text('"topic": "refund"')
    await expect(messages).to_contain_text(MARKUP)
    await editor.audit("conversations")
    assert not await page.evaluate("window.ran")
    await editor.button("Clear").click()
    await editor.button("Clear permanently").click()
    await editor.sees("No conversations yet")


async def test_an_approval_an_uncertain_run_and_a_retry(project, site, open_editor):
    editor = await open_editor(f"""
        name: Payments
        nodes:
          - {{type: webhookTrigger, name: hook, path: pay}}
          - {{type: approval, name: review, summary: "Pay {{{{hook.body.to}}}}"}}
          - {{type: httpRequest, name: bank, method: POST, url: "{site.url}/pay"}}
        edges:
          - {{source: hook, target: review}}
          - {{source: review, target: bank}}
    """)
    page, server = editor.page, editor.server
    for section, empty in (
        ("Runs", "No runs yet"),
        ("Overview", "No runs in the last"),
        ("Inbox", "Nothing needs you"),
    ):
        await editor.go(section)
        await editor.sees(empty)
    await editor.audit("empty inbox")

    site.answer = lambda request: request.transport.close() or web.Response()
    await server.http.post("/webhook/pay", json={"to": MARKUP, "account": 9007199254740993123})
    await editor.sees(f"Pay {MARKUP}")
    await editor.sees("9007199254740993123")
    await editor.audit("approval")
    assert site.received == []
    await editor.button("Approve").click()

    await editor.sees("Did this request happen?")
    await editor.audit("uncertain")
    site.answer = lambda request: web.Response(status=400)
    await editor.button("No, try again").click()
    await editor.sees("Nothing needs you")
    await until(lambda: len(site.received) == 2)

    await editor.go("Overview")
    await expect(page.get_by_role("region", name="Errors")).to_contain_text("100% of runs")
    await editor.audit("overview")
    await editor.go("Runs")
    await page.get_by_role("combobox", name="Status").click()
    await page.get_by_role("option", name="Failed").click()
    await expect(page.get_by_role("cell", name="Failed")).to_be_visible()
    await editor.audit("runs")
    await page.get_by_role("cell", name="Failed").click()
    await expect(editor.node("bank").get_by_role("img", name="failed")).to_be_visible()
    await expect(page.locator(".edge[data-taken]")).to_have_count(2)
    await editor.audit("failed run")
    site.answer = lambda request: web.json_response({"receipt": "R-7"})
    await editor.button("Retry").click()
    await editor.sees("Completed")
    await page.get_by_role("region", name="Timeline").get_by_role("button", name="bank").last.click()
    await expect(page.get_by_role("complementary")).to_contain_text("R-7")
    await editor.button("Save as test").click()
    await editor.sees("Saved as tests/")
    assert len(list(project.root.glob("tests/*.yaml"))) == 1
    assert not await page.evaluate("window.ran")


async def test_broker_status_and_cached_topics_show_on_their_nodes(project, mosquitto, open_editor):
    project.settings(mosquitto.settings)
    editor = await open_editor("""
        nodes:
          - {type: mqttIn, name: sensors, topic: plant/#}
          - {type: agentStates, name: states, initialDelay: 1h}
        edges: [{source: sensors, target: states}]
    """)
    await expect(editor.node("sensors")).to_contain_text("Connected")
    for topic in ("plant/oven", "plant/door"):
        await mosquitto.publish(topic, 1)
    await expect(editor.node("states")).to_contain_text("2 topics cached")
    await mosquitto.kill()
    await expect(editor.node("sensors").locator("[data-tone=bad]")).to_be_visible()
    await editor.audit("broker")


async def test_two_customers_with_one_session_id_are_told_apart(project, open_editor):
    project.flow("""
        nodes: [{type: webhookTrigger, name: in, customer: "{{input.who}}"}, {type: say, name: hi, text: Hello}]
        edges: [{source: in, target: hi}]
    """)
    editor = await open_editor()
    for who in ("bob", "ann"):
        await editor.server.http.post("/webhook/in", json={"who": who, "sessionId": "s1", "message": who})
    await editor.go("Conversations")
    await editor.button("Clear").click()
    await editor.sees("Clear ann · s1?")
    await editor.page.keyboard.press("Escape")
    await editor.button("Its runs").click()
    await expect(editor.page.get_by_role("cell", name="s1")).to_have_text(["ann · s1"])
    await editor.button("Customer ann").click()
    await expect(editor.page.get_by_role("cell", name="s1")).to_have_text(["ann · s1", "bob · s1"])
