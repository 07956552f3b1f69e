import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

AXE = Path(__file__).parents[2] / "editor/node_modules/axe-core/axe.min.js"
COLOURS_HAVE_SETTLED = "() => !document.getAnimations().some((each) => each instanceof CSSTransition)"
expect.set_options(timeout=15_000)


class Editor:
    """One tab, driven as a person would."""

    def __init__(self, page, server):
        self.page = page
        self.server = server

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name, exact=True).and_(
            self.page.locator("input, textarea, .cm-content")
        )

    def node(self, name):
        return self.page.get_by_test_id(f"rf__node-{name}")

    def handle(self, node, id):
        return self.node(node).locator(f'[data-handleid="{id}"]')

    @property
    def nodes(self):
        return self.page.locator(".react-flow__node")

    @property
    def edges(self):
        return self.page.locator(".react-flow__edge")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    async def sees(self, text):
        await expect(self.page.get_by_text(text).first).to_be_visible()

    async def tab(self, name):
        await self.page.get_by_role("tab", name=name, exact=True).click()

    async def go(self, section):
        await self.page.get_by_role("navigation").get_by_role("link", name=section).click()

    async def drop(self, title, x, y):
        await self.button(title).drag_to(
            self.page.get_by_role("region", name="Canvas"), target_position={"x": x, "y": y}
        )
        await expect(self.page.get_by_role("heading", name=title, exact=True)).to_be_visible()

    async def connect(self, start, end):
        await start.hover()
        await self.page.mouse.down()
        box = await end.bounding_box()
        await self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=4)
        await self.page.mouse.up()

    async def saved(self):
        await expect(self.page.get_by_test_id("saving")).not_to_contain_text("Saving")

    async def text(self, flow="main"):
        """The flow as the server has it, once all that was done is saved."""
        await self.saved()
        return (await self.server.api("GET", f"/flows/{flow}")).json()["text"]

    async def is_in_state(self, status):
        await expect(self.page.get_by_role("status", name="Deployment")).to_have_text(status)

    async def deploy(self):
        await self.button("Deploy").click()
        await self.button("Deploy 1 flow").click()
        await self.is_in_state("Deployed")

    async def say(self, message):
        turns = self.page.get_by_role("button", name="Inspect")
        before = await turns.count()
        await self.field("Message").fill(message)
        await self.page.keyboard.press("Enter")
        await expect(turns).to_have_count(before + 1)

    async def audit(self, screen):
        """axe finds nothing serious on this screen, in either theme."""
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate(AXE.read_text())
        for scheme in ("dark", "light"):
            await self.page.emulate_media(color_scheme=scheme)
            await expect(self.page.locator("html")).to_have_attribute("data-mantine-color-scheme", scheme)
            await self.page.wait_for_function(COLOURS_HAVE_SETTLED)
            await self.audit_theme(screen, scheme)

    async def audit_theme(self, screen, scheme):
        rules = {"runOnly": ["color-contrast"]} if scheme == "dark" else {}
        options = {"resultTypes": ["violations"], "preload": False, **rules}
        found = await self.page.evaluate("options => axe.run(options)", options)
        serious = [
            (screen, scheme, rule["id"], node["html"][:200], node["failureSummary"])
            for rule in found["violations"]
            if rule["impact"] in ("serious", "critical")
            for node in rule["nodes"]
        ]
        assert serious == []


@pytest.fixture
async def browser():
    """A profile that fails the test on any script error, breach of the CSP, or request to another address."""
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = await chromium.new_context(
            viewport={"width": 1280, "height": 800}, reduced_motion="reduce", locale="en-US"
        )
        context.set_default_timeout(15_000)
        faults = []
        context.on("weberror", lambda event: faults.append(event.error.stack))
        context.on(
            "console", lambda message: "Security Policy" in message.text and faults.append(message.text)
        )
        own = ("http://127.0.0.1:", "blob:", "data:")
        context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield context
        await chromium.close()
        assert faults == []


@pytest.fixture
def open_editor(project, browser):
    """Starts the server on first use, and opens a tab with the link that it printed."""
    servers = []

    async def open_tab(flow=None):
        if flow:
            project.flow(flow)
        if not servers:
            servers.append(await project.serve())
        page = await browser.new_page()
        await page.goto(f"{servers[0].url}/?token={servers[0].token}")
        return Editor(page, servers[0])

    return open_tab
