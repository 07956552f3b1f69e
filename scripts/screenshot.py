"""Makes docs/support.png: the support starter's chat beside the editor's inbox, in a real conversation with no key.

It needs the extras `local`, `knowledge` and `browser`, and Chromium.
"""

import asyncio
import base64
import os
import shutil
import tempfile
from pathlib import Path

from playwright.async_api import BrowserContext, Page, async_playwright, expect

from headrace import Agent, starters
from headrace.server.http import serving

PICTURE = Path(__file__).parents[1] / "docs/support.png"
HEIGHT, CHAT_WIDTH, INBOX_WIDTH, GAP = 790, 440, 940, 16
CONVERSATION = [
    ("How many days do I have to send something back?", "30 days"),
    ("My order is A-1002", "$250"),
    ("I'd like my money returned", "Shall I refund"),
]


async def open_page(browser: BrowserContext, url: str, width: int) -> Page:
    page = await browser.new_page()
    await page.set_viewport_size({"width": width, "height": HEIGHT})
    await page.goto(url)
    return page


async def converse(chat: Page) -> None:
    field, log = chat.get_by_role("textbox", name="Write a message"), chat.get_by_role("log")
    for message, answer in CONVERSATION:
        await field.fill(message)
        await field.press("Enter")
        await expect(log).to_contain_text(answer)
    await chat.get_by_role("button", name="Yes", exact=True).click()
    await expect(log).to_contain_text("our staff")


async def photograph(browser: BrowserContext, url: str, token: str) -> None:
    chat = await open_page(browser, f"{url}/channels/site", CHAT_WIDTH)
    await converse(chat)
    inbox = await open_page(browser, f"{url}/?token={token}#/inbox", INBOX_WIDTH)
    await expect(approve := inbox.get_by_role("button", name="Approve", exact=True)).to_be_visible()
    pictures = [base64.b64encode(await page.screenshot()).decode() for page in (chat, inbox)]
    await approve.click()
    await expect(chat.get_by_role("log")).to_contain_text("is refunded")

    style = f"height: {HEIGHT}px; border-radius: 8px; outline: 1px solid #8886"
    images = "".join(f'<img style="{style}" src="data:image/png;base64,{each}">' for each in pictures)
    sheet = await open_page(browser, "about:blank", CHAT_WIDTH + INBOX_WIDTH + GAP + 4)
    await sheet.set_content(f'<body style="margin: 0; padding: 2px; display: flex; gap: {GAP}px">{images}')
    await sheet.screenshot(path=PICTURE, full_page=True, omit_background=True)


async def main(folder: Path) -> None:
    for variable in starters.HOSTED_MODELS:
        os.environ.pop(variable, None)
    starters.create(folder, "support")
    expect.set_options(timeout=300_000)
    async with Agent.open(folder) as agent, async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        browser = await chromium.new_context(device_scale_factor=1.5, reduced_motion="reduce", locale="en-US")
        with serving.listen("127.0.0.1", 0) as listener:
            async with serving.accepting(agent.asgi.handle, listener, grace=0):
                await photograph(browser, f"http://127.0.0.1:{listener.getsockname()[1]}", agent.asgi.token)
        await chromium.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary, "support")))
