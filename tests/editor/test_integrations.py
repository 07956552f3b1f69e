"""The editor with other parts: a host application, the importers and browser tasks."""

import asyncio
import json
import socket

import uvicorn
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.browser.pages import click, drive, serve, task
from tests.editor.conftest import Editor

NODE_RED = [
    {"id": "t", "type": "tab", "label": "Boiler room"},
    {
        "id": "a",
        "z": "t",
        "type": "inject",
        "name": "tick",
        "repeat": "60",
        "x": 90,
        "y": 60,
        "wires": [["b"]],
    },
    {
        "id": "b",
        "z": "t",
        "type": "function",
        "name": "double",
        "func": "return msg;",
        "x": 260,
        "y": 60,
        "wires": [["c"]],
    },
    {"id": "c", "z": "t", "type": "modbus-write", "name": "valve", "x": 430, "y": 60, "wires": []},
]
DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


async def test_under_a_prefix_one_signs_in_and_drops_files_to_import(project, browser):
    agent = await project.open()
    host = Starlette(routes=[Mount("/agents/one", agent.asgi)])
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        page = await browser.new_page()
        try:
            editor = Editor(page, None)
            await page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/agents/one?token=wrong")
            await editor.sees("did not accept that token")
            await editor.field("Token").fill(agent.asgi.token)
            await editor.button("Sign in").click()
            await editor.sees("From a starter")

            await page.evaluate(DROP, ["flows.json", "\ufeff" + json.dumps(NODE_RED)])
            await editor.sees("2 of 3 Node-RED nodes")
            await editor.audit("import")
            await editor.button("Add 1 draft").click()
            await expect(editor.node("valve")).to_be_visible()
            await editor.is_in_state("Not deployed")
            await page.evaluate(
                DROP, ["זרם ראשי.yaml", "\ufeffnodes:\r\n  - {type: webhookTrigger, name: Zoë}\r\n"]
            )
            await editor.node("Zoë").click()
            await editor.sees("/agents/one/webhook/")
            assert not (project.root / "flows").exists()
        finally:
            await page.close()
            server.should_exit = True
            await serving


async def test_a_browser_tasks_screenshots_show_in_its_approval_and_its_steps(mock, site, open_editor):
    serve(site, {"/": "<h1>Kettle</h1><form method=post><button>Order</button></form>", "POST /": "Ordered"})
    drive(mock, click('"Order"'), "It is ordered.")
    editor = await open_editor(task(site.url, "approval: {before: submit}"))
    pictures = editor.page.locator(".screenshot img")
    await editor.tab("Test")
    await editor.button("Run the draft").click()
    await expect(pictures).not_to_have_js_property("naturalWidth", 0)
    await editor.button("Approve").click()
    await editor.sees("Completed")
    await editor.nodes.last.click()
    await expect(pictures).to_have_count(3)
    await expect(pictures.last).not_to_have_js_property("naturalWidth", 0)
    await editor.audit("browser task")
