"""Fallback lists and cached tokens in the editor."""

from playwright.async_api import expect

from tests.llm import flows
from tests.mock_models import Answer, Fail


async def test_a_fallback_is_added_used_and_removed(project, mock, open_editor):
    mock.models = ["first", "gpt-4.1"]
    mock.answer = lambda request: Fail(503) if request.body["model"] == "first" else Answer("Hi", cached=9000)
    editor = await open_editor(flows.agent("model: mock:first"))
    await editor.node("bot").click()
    await editor.button("Add a fallback").click()
    await editor.field("Fallback 1").click()
    await editor.page.get_by_role("option", name="mock:gpt-4.1").click()
    await editor.field("Prompt").click()
    await editor.is_in_state("Changes not deployed")
    await editor.audit("fallback")
    await editor.deploy()

    await editor.server.http.post("/webhook/chat", json={"user": "alex", "message": "Hello"})
    await editor.tab("Last run")
    for text in ("mock:first: failed after", "mock:gpt-4.1: answered in", "9,000 cached, saved $0.01"):
        await editor.sees(text)
    await editor.audit("tried models")

    await editor.tab("Settings")
    await editor.button("Remove fallback 1").click()
    await expect(editor.field("Fallback 1")).to_have_count(0)
    await editor.is_in_state("Changes not deployed")
    assert "gpt-4.1" not in await editor.text()
    await editor.go("Overview")
    await editor.sees("9K cached, saved $0.01")
