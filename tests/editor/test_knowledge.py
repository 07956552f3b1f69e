from playwright.async_api import expect

from tests.knowledge.conftest import embeddings, library  # noqa: F401
from tests.knowledge.files import pdf

FLOW = """
    nodes:
      - {type: trigger, name: chat}
      - {type: aiAgent, name: answer, prompt: "{{input.message}}"}
      - {type: searchKnowledge, name: docs, collection: help}
    edges: [{source: chat, target: answer}]
"""


async def test_documents_are_uploaded_searched_and_removed(library, open_editor):  # noqa: F811
    library.write("returns.md", "# Returns\nA <b>kettle</b> can be returned within 30 days. `<img src=x>`")
    library.write("scan.pdf", pdf([]))
    editor = await open_editor()
    await editor.go("Knowledge")
    await editor.sees("It has no text layer")
    await editor.button("Upload").click()
    manual = {"name": "manual.pdf", "mimeType": "", "buffer": pdf([(50, 700, "Descale the kettle monthly.")])}
    await editor.dialog.locator("[type=file]").set_input_files([manual | {"name": "a.docx"}, manual])
    await editor.sees("a.docx cannot be read")
    await editor.sees("2 documents, 2 passages")
    await editor.field("Question").fill("kettle")
    await editor.button("Search").click()
    await editor.sees("manual.pdf, page 1")
    await editor.sees("Has kettle")
    await editor.sees("<img src=x>")
    await editor.audit("knowledge")
    await editor.button("Remove manual.pdf").click()
    await editor.button("Remove").click()
    await editor.sees("1 document, 1 passage")


async def test_a_search_is_attached_on_the_canvas_and_its_citations_show(library, open_editor, mock):  # noqa: F811
    library.write("returns.md", "# Returns\nReturns are free.")
    editor = await open_editor(FLOW)
    await editor.connect(editor.handle("docs", "attach"), editor.handle("answer", "knowledge"))
    await expect(editor.edges).to_have_count(2)
    assert "type: knowledge" in await editor.text()
    await editor.deploy()
    mock.script("Yes [returns.md].")
    run = await editor.server.api(
        "POST", "/runs", {"trigger": "chat", "input": {"message": "Are returns free?"}}
    )
    await editor.page.goto(f"{editor.server.url}/#/runs/{run.json()['id']}")
    await editor.node("answer").click()
    await editor.sees("Cites returns.md")
