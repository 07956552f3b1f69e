"""Facts about customers, and calls that a customer must confirm, in the browser."""

from playwright.async_api import expect

from tests.channels.relay import relay  # noqa: F401
from tests.channels.test_operating import DESK, hand_over
from tests.channels.test_permissions import TOOLS, paid, refund
from tests.editor.test_channels import audit_at_both_widths, chat, open_at  # noqa: F401
from tests.editor.test_operating import MARKUP

SHOP = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
      - {type: tool, name: refund, toolName: refund}
    edges:
      - {source: chat, target: agent}
      - {source: refund, target: agent, type: tool}
"""


async def test_staff_add_correct_and_erase_facts(project, chat, open_at):  # noqa: F811
    async def stored(customer="chat:1"):
        facts = (await project.api("GET", f"/customer-memory/{customer}")).json()["items"]
        return {each["name"]: each["value"] for each in facts}

    await project.open(DESK)
    handover = await hand_over(project, chat)
    await project.api("PUT", "/customer-memory/chat:2", {"name": "size", "value": "Another's"})
    editor = await open_at(f"/inbox/{handover['id']}")
    page = editor.page
    await page.get_by_text("Facts about the customer (0)").click()
    await editor.button("Add a fact").click()
    await editor.field("Name").fill("size")
    await editor.field("Value").fill(MARKUP)
    await editor.button("Save").click()
    await editor.sees(f"size: {MARKUP}")
    await audit_at_both_widths(editor, "facts")

    await editor.go("Conversations")
    await page.get_by_text("Facts about the customer (1)").click()
    await editor.button("Correct size").click()
    await editor.field("Value").fill("43")
    await editor.button("Save").click()
    await editor.sees("size: 43")
    assert await stored() == {"size": "43"}
    await editor.button("Erase size").click()
    await editor.dialog.get_by_role("button", name="Erase").click()
    await editor.sees("Facts about the customer (0)")
    assert (await stored(), await stored("chat:2")) == ({}, {"size": "Another's"})


async def test_a_confirmation_is_set_in_the_form_and_answered_in_the_chat(project, mock, open_editor):
    project.tools(TOOLS % "")
    editor = await open_editor(SHOP)
    page = editor.page
    for title in ("Simple Memory", "Customer Memory"):
        await editor.node("agent").click()
        await editor.button(title).click()
        await expect(page.get_by_role("heading", name=title, exact=True)).to_be_visible()
    await expect(editor.edges).to_have_count(4)
    await editor.node("refund").click()
    await editor.button("Permission").click()
    await editor.field("Allow if").fill("amount < 50")
    await page.get_by_role("switch", name="Confirm").check()
    await expect(editor.field("Confirm text")).to_be_visible()
    assert "confirm: true" in await editor.text()
    await editor.field("Confirm text").fill("Refund: {{amount}} euros?")
    await editor.field("Allow if").focus()
    text = await editor.text()
    assert "allowIf: amount < 50" in text
    assert "Refund: {{amount}} euros?" in text

    await editor.tab("Chat")
    mock.script(refund(), "It is paid.")
    await editor.say("Refund it")
    await editor.sees("Customer to confirm")
    await editor.say("yes")
    await expect(page.get_by_text("Customer to confirm")).to_have_count(0)
    log = page.get_by_role("log")
    await expect(log.get_by_text("Refund: 20 euros?")).to_have_count(1)
    await expect(log.get_by_text("It is paid.")).to_have_count(1)
    assert paid(project) == ["A1 20"]
