"""Making flows in the browser."""

import asyncio
import difflib
import re
from contextlib import suppress

from playwright.async_api import expect

from tests.mock_models import Fail
from tests.processes import until

GREETER = """\
# Greets whoever calls.
name: Greeter
nodes:
  - type: webhookTrigger
    name: hook
    path: greet   # partners know this address

  # Keep it short.
  - type: say
    name: greet
    text: "Hello, {{hook.body.name}}"

  - {type: set, name: tag, values: {account: 9007199254740993123}}

edges:
  - {source: hook, target: greet}
  - {source: greet, target: tag}
"""


def changed_lines(before, after):
    return [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


def remembering(request):
    said = " ".join(str(message) for message in request.messages)
    return "Your name is Alex." if "What is my name" in said and "is Alex" in said else "Nice to meet you!"


async def test_an_agent_is_built_deployed_and_inspected_on_an_empty_project(project, mock, open_editor):
    project.write("headrace.yaml", f'providers: {{openai: {{baseUrl: "{mock.url}/v1"}}}}')
    mock.models, mock.answer = ["gpt-5.2", "gpt-5", "o4-mini"], remembering
    editor = await open_editor()
    page = editor.page
    await editor.sees("From a starter")
    assert "token" not in page.url
    await editor.field("Name of the flow").fill("Support chat")
    await editor.audit("start")
    await editor.button("Create flow").click()
    await editor.sees("Drag a node here")
    await editor.audit("empty canvas")

    await editor.button("API keys").click()
    mock.script(Fail(401, "Incorrect API key"))
    await editor.field("OpenAI API key").fill("sk-wrong-000000")
    await editor.button("Validate").click()
    await expect(editor.dialog.get_by_role("alert")).to_be_visible()
    await editor.audit("wrong key")
    await editor.field("OpenAI API key").fill("sk-right-111111")
    await editor.button("Validate").click()
    await editor.sees("The key works and is saved. 3 models")
    await page.keyboard.press("Escape")

    await editor.drop("AI Agent", 400, 300)
    await editor.field("System prompt").fill("Be brief.")
    await editor.drop("Simple Memory", 320, 460)
    await editor.connect(editor.handle("simpleMemory", "attach"), editor.handle("aiAgent", "stepForward"))
    await editor.sees("attaches to a memory diamond")
    await editor.connect(editor.handle("simpleMemory", "attach"), editor.handle("aiAgent", "model"))
    await editor.sees("cannot be attached as a model")
    await editor.connect(editor.handle("simpleMemory", "attach"), editor.handle("aiAgent", "memory"))
    await editor.drop("OpenAI Chat Model", 400, 150)
    await editor.sees("This is required.")
    await editor.connect(editor.handle("openaiChatModel", "attach"), editor.handle("aiAgent", "model"))
    await page.get_by_role("combobox", name="Model").click()
    await page.get_by_role("option", name="gpt-5.2").click()
    await editor.drop("Webhook Trigger", 140, 300)
    await editor.field("Path").fill("chat")
    await editor.connect(editor.handle("webhookTrigger", "out:main"), editor.handle("aiAgent", "stepForward"))
    await editor.drop("Webhook Response", 580, 440)
    await editor.connect(editor.handle("aiAgent", "out:main"), editor.node("webhookResponse"))
    await expect(editor.edges).to_have_count(4)
    await editor.field("Body").fill("answer: {{aiAgent.response}}")

    await editor.node("simpleMemory").click()
    await editor.sees("would share one history")
    await editor.audit("form with an error")
    await editor.field("Session ID").fill("{{webhookTrigger.body.user_id}}")
    await editor.node("aiAgent").click()
    await editor.field("Prompt").press_sequentially("{{webhookTrigger.bo")
    await page.get_by_role("option", name="webhookTrigger.body").click()
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.type(".message")
    await editor.button("Arrange automatically").click()
    await editor.is_in_state("Not deployed")
    await editor.button("Deploy").click()
    await editor.sees("After deploying")
    await editor.audit("deploy")
    await editor.button("Deploy 1 flow").click()
    await editor.is_in_state("Deployed")

    for message, answer in (
        ("My name is Alex", "Nice to meet you!"),
        ("What is my name?", "Your name is Alex."),
    ):
        reply = await editor.server.http.post(
            "/webhook/chat", json={"user_id": "user123", "message": message}
        )
        assert reply.json() == {"answer": answer}
    assert mock.requests[-1].headers["authorization"] == "Bearer sk-right-111111"
    await expect(editor.node("webhookResponse").get_by_role("img", name="done")).to_be_visible()

    await editor.tab("Chat")
    await editor.say("My name is Alex")
    await editor.say("What is my name?")
    await expect(page.get_by_role("log")).to_contain_text("Your name is Alex.")
    await expect(page.locator(".preview")).to_contain_text("What is my name?")
    await editor.tab("Last run")
    await expect(page.locator(".facts")).to_contain_text(re.compile(r"Time.+Tokens15Cost\$0\.0"))
    await editor.audit("chat")
    await editor.button("Exact prompt").click()
    await expect(editor.dialog).to_contain_text(
        re.compile("Be brief.+is Alex.+Nice to meet you.+What is my name")
    )
    await editor.audit("prompt")


async def test_a_one_field_edit_changes_one_line_and_can_be_rolled_back(project, open_editor):
    file = project.root / "flows/main.yaml"
    project.flow(GREETER)
    file.write_bytes(original := b"\xef\xbb\xbf" + GREETER.replace("\n", "\r\n").encode())
    editor = await open_editor()
    await editor.is_in_state("Deployed")
    await editor.node("tag").click()
    await expect(editor.field("Values")).to_have_text("account: 9007199254740993123")
    await editor.node("hook").click()
    await editor.field("Path").fill("welcome")
    await editor.is_in_state("Changes not deployed")
    await editor.saved()

    await editor.page.reload()
    await expect(editor.node("hook")).to_contain_text("/webhook/welcome")
    assert file.read_bytes() == original
    await editor.deploy()
    assert file.read_bytes() == original.replace(b"path: greet ", b"path: welcome ")

    await editor.button("Versions").click()
    await editor.sees("Version 2")
    await editor.audit("versions")
    await editor.button("Roll back to this").click()
    await editor.button("Deploy 1 flow").click()
    await editor.is_in_state("Deployed")
    assert file.read_bytes() == original
    assert (await editor.server.http.post("/webhook/greet", json={"name": "Zoë"})).json()[
        "response"
    ] == "Hello, Zoë"


async def test_undo_redo_copy_paste_and_rename_by_keyboard(open_editor):
    editor = await open_editor(GREETER)
    page, keys = editor.page, editor.page.keyboard
    await editor.node("hook").focus()
    await keys.press("Enter")
    await keys.press("F2")
    await expect(editor.field("Name")).to_be_focused()
    await keys.type("caller\n")
    await expect(editor.node("caller")).to_be_visible()
    renamed = await editor.text()
    assert renamed == GREETER.replace(" hook", " caller").replace("{{hook", "{{caller")

    await editor.node("greet").click()
    await editor.node("tag").click(modifiers=["Control"])
    await keys.press("Control+c")
    await page.mouse.move(700, 600)
    await keys.press("Control+v")
    await expect(editor.node("tag2")).to_be_visible()
    pasted = await editor.text()
    assert "{source: greet2, target: tag2}" in pasted
    assert pasted.count("9007199254740993123") == 2
    await keys.press("Delete")
    await expect(editor.nodes).to_have_count(3)

    for expected in (pasted, renamed, GREETER):
        await keys.press("Control+z")
        assert await editor.text() == expected
    await editor.is_in_state("Deployed")
    await keys.press("Control+Shift+z")
    assert await editor.text() == renamed

    await editor.node("tag").click()
    await keys.press("n")
    await expect(editor.field("Search nodes")).to_be_focused()
    await keys.type("delay\n")
    await expect(editor.edges).to_have_count(3)
    before = await editor.text()
    await editor.node("delay").focus()
    await keys.press("ArrowDown")
    assert [line[:11] for line in changed_lines(before, await editor.text())] == [
        "-   delay: ",
        "+   delay: ",
    ]


async def test_conditions_are_edited_on_the_edge_and_the_yaml_view_follows(open_editor):
    editor = await open_editor(GREETER)
    page = editor.page
    await editor.tab("Test")
    await expect(editor.field("Request body")).to_contain_text('"name": "Hello"')
    await editor.button("Run the draft").click()
    await editor.sees("Hello, Hello")
    await editor.audit("test run")

    await editor.tab("YAML")

    async def opens_the_edge():
        await editor.edges.first.click(force=True)  # A forced click misses while the canvas still moves.
        with suppress(AssertionError):
            await expect(editor.dialog).to_be_visible(timeout=5000)
            return True

    await until(opens_the_edge)
    await editor.dialog.get_by_text("If", exact=True).click()
    await editor.field("Condition").fill("hook.body.name ===")
    await expect(editor.dialog.get_by_role("alert")).to_be_visible()
    await editor.field("Condition").fill("hook.body.name === 'Hello'")
    await expect(editor.dialog.locator(".preview")).to_contain_text("true")
    await expect(editor.button("hook.body.name === 'Hello'")).to_be_visible()
    await expect(editor.field("Flow YAML")).to_contain_text("type: logicalCondition")
    await editor.audit("edge")
    assert len(changed_lines(GREETER, await editor.text())) == 2

    await editor.dialog.get_by_text("Model decides", exact=True).click()
    await editor.field("Description").fill("They greet us.")
    await editor.field("Examples").fill("Hello, you\n\n no \n")
    await expect(editor.field("Flow YAML")).to_contain_text("Hello, you")
    await editor.saved()
    flow = (await editor.server.api("GET", "/flows/main")).json()
    assert flow["edges"][0]["examples"] == ["Hello, you", "no"]
    await editor.audit("edge with examples")
    await editor.dialog.get_by_text("If", exact=True).click()
    await expect(editor.field("Flow YAML")).not_to_contain_text("examples")

    await editor.field("Flow YAML").click()
    await page.keyboard.press("Control+End")
    await page.keyboard.insert_text("  - {source: tag, target: __end__")
    await editor.sees("This file cannot be drawn")
    await editor.audit("broken yaml")
    await page.keyboard.insert_text("}")
    await expect(editor.node("__end__")).to_be_attached()


async def test_a_conflict_between_tabs_or_with_the_disk_loses_nothing(project, open_editor):
    first = await open_editor(GREETER)
    second = await open_editor()
    await second.node("hook").click()
    await first.node("greet").click()
    await first.field("Text").fill("From the first tab")
    await first.saved()
    await second.field("Path").fill("second-tab")
    await expect(second.dialog).to_contain_text(re.compile("From the first tab.+second-tab"))
    await expect(second.field("Path")).to_have_value("greet")
    await second.audit("conflict")
    await second.dialog.locator(".cm-merge-revert button").last.click()
    await second.button("Keep the combination").click()
    await expect(second.field("Path")).to_have_value("second-tab")
    combined = await second.text()
    assert "From the first tab" in combined and "second-tab" in combined

    project.flow(on_disk := GREETER.replace("Greeter", "Renamed on disk"))
    await second.page.reload()
    await second.button("Compare").click()
    await second.button("Keep mine").click()
    await second.deploy()
    assert (project.root / "flows/main.yaml").read_text() == combined
    kept = [each["text"] for each in (await second.server.api("GET", "/flows/main/versions")).json()["items"]]
    assert on_disk in kept
    assert GREETER.replace("path: greet", "path: second-tab") in kept


async def test_changes_wait_while_the_server_is_away(open_editor):
    editor = await open_editor(GREETER)
    await editor.node("greet").click()
    await editor.server.kill()
    await editor.field("Text").fill("Typed meanwhile")
    await editor.sees("Not saved: the server cannot be reached")
    await editor.go("Runs")
    await editor.sees("The server cannot be reached")
    await editor.audit("server away")
    await editor.server.start()
    await editor.go("Flows")
    await editor.is_in_state("Changes not deployed")
    assert 'text: "Typed meanwhile"' in await editor.text()


async def hold_saves(editor):
    """Until the event that this returns is set, as with a slow server."""
    let_go = asyncio.Event()

    async def hold(route):
        if route.request.method == "PATCH":
            await let_go.wait()
        await route.continue_()

    await editor.page.route("**/api/flows/*", hold)
    return let_go


async def test_typing_goes_on_through_a_rename_and_undo_reaches_other_flows(project, open_editor):
    project.flow(jumper := "nodes: [{type: jumpToNode, name: jump, targetNodeId: greet}]\n", "other")
    editor = await open_editor(GREETER)
    keys = editor.page.keyboard
    await editor.node("greet").click()
    let_go = await hold_saves(editor)
    await editor.field("Name").fill("hello")
    await editor.field("Text").fill("Good")
    let_go.set()
    await expect(editor.node("hello")).to_be_visible()
    await keys.type(" day")
    assert await editor.text() == GREETER.replace("Hello, {{hook.body.name}}", "Good day").replace(
        "name: greet", "name: hello"
    ).replace("greet}", "hello}").replace("greet,", "hello,")
    assert await editor.text("other") == jumper.replace("greet", "hello")

    for button, expected in (("Undo", "hello"), ("Undo", "greet"), ("Redo", "hello")):
        await editor.button(button).click()
        assert await editor.text("other") == jumper.replace("greet", expected)


async def test_edits_that_wait_their_turn_reach_the_edges_that_were_meant(open_editor):
    editor = await open_editor(GREETER + "  - {source: tag, target: __end__}\n")
    let_go = await hold_saves(editor)
    for index in (0, 1):
        await editor.edges.nth(index).click(force=True)
        await editor.button("Delete edge").click()
    let_go.set()
    assert (await editor.text()).endswith("edges:\n  - {source: tag, target: __end__}\n")


async def test_a_deploy_elsewhere_while_typing_yaml_is_a_conflict(project, open_editor):
    editor = await open_editor(GREETER)
    await editor.tab("YAML")
    await editor.field("Flow YAML").click()
    await editor.page.keyboard.press("Control+End")
    typing = asyncio.create_task(editor.page.keyboard.type("# " + "slowly " * 5, delay=80))
    await editor.sees("Saving")
    project.flow(GREETER.replace("Greeter", "Theirs"))
    await editor.server.api("POST", "/deploy")
    await typing
    await expect(editor.dialog).to_contain_text(re.compile("Theirs.+slowly"))


async def test_a_flow_opens_whatever_its_file_is_called(project, open_editor):
    project.flow(GREETER, "R&D, 100%25 #1?")
    editor = await open_editor()
    await editor.tab("Test")
    await editor.button("Run the draft").click()
    await expect(editor.node("tag").get_by_role("img", name="done")).to_be_visible()
