"""One task's browser context: it carries out actions, and reports what its page then shows."""

import asyncio
import mimetypes
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from playwright.async_api import Browser, BrowserContext, Dialog, Download, ElementHandle, Error, Page

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.integrations.browser import forms, inputs, snapshots
from headrace.integrations.browser.actions import READS, Action
from headrace.integrations.browser.forms import Submission
from headrace.integrations.browser.hosts import Hosts, web_address
from headrace.integrations.browser.proxy import Proxy
from headrace.integrations.browser.snapshots import Target
from headrace.integrations.browser.traffic import Traffic
from headrace.integrations.browser.uploads import Uploads
from headrace.integrations.browser.vault import Vault
from headrace.integrations.http.policy import Policy

DOWNLOAD_BYTES = limits.RESPONSE_BYTES
_ELEMENT_MILLISECONDS = 5000
_SNAPSHOT_MILLISECONDS = 20_000
_MOST_TABS = 10
_LOOKS = 3
_SCREENSHOT_SECONDS = 10
_TALLEST = 5000
_SETS_A_VALUE = ("type", "typeSecret", "select", "upload")

Report = dict[str, Any]
"""What came of an action, and the page after it. docs/browser.md lists the fields."""


@dataclass(frozen=True)
class Rules:
    allowed: Hosts | None
    policy: Policy
    vault: Vault
    uploads: Uploads
    asks_first: bool


class Window:
    page: Page
    storage: Any
    """Its cookies and site storage, as they were last read."""
    _context: BrowserContext
    _traffic: Traffic

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.id = os.urandom(4).hex()
        self._proxy = Proxy(rules.allowed, rules.policy)
        self._pages: list[Page] = []
        self._notes: list[str] = []
        self._downloads: list[Download] = []
        self._has_crashed = False
        self._has_loaded = False
        self._times_asked = 0
        self._trail: dict[str, Any] = {"url": "about:blank", "inputs": []}
        """The way to the page as it is now: where to go, and what to enter there."""

    async def open(self, browser: Browser, storage: Any, url: str | None, entered: list[Any]) -> Report:
        """`entered` is what a lost window had entered on that page, for `refill`."""
        self.storage = storage
        self._context = await browser.new_context(
            proxy={"server": await self._proxy.start(), "bypass": "<-loopback>"},
            storage_state=storage,
            service_workers="block",
            viewport={"width": 1280, "height": 800},
        )
        self._context.set_default_timeout(_ELEMENT_MILLISECONDS)
        self._context.set_default_navigation_timeout(0)  # The effect has a timeout.
        self._traffic = Traffic(self._context, self.rules.allowed)
        self._proxy.lost_a_submission = self._traffic.give_up_on
        self._context.on("page", self._on_page)
        self._context.on("dialog", self._on_dialog)
        self.page = await self._context.new_page()
        report = await self.perform(Action("navigate", {"url": url}) if url else Action("look", {}))
        self._trail["inputs"] = entered
        return report

    async def close(self) -> None:
        if hasattr(self, "_context"):
            with suppress(Error):  # The browser has died.
                await self._context.close()
        await self._proxy.close()

    @property
    def is_alive(self) -> bool:
        return not self._has_crashed and bool(self._context.browser and self._context.browser.is_connected())

    async def remains(self, *, with_databases: bool) -> dict[str, Any]:
        """What another window needs to take over from this one. It holds cookies, so it is a credential."""
        self.storage = await self._context.storage_state(indexed_db=with_databases)
        return {"storage": self.storage, **self._trail}

    async def perform(self, action: Action, approved: Submission | None = None) -> Report:
        """Raises only if it cannot tell what happened. The window is of no more use then."""
        page, url = self.page, self.page.url
        self._has_loaded = False
        self._traffic.begin(page)
        report: Report
        try:
            report = await (self._read(action) if action.name in READS else self._act(action, approved))
        except (Error, HeadraceError) as error:
            if isinstance(error, HeadraceError) and error.cut_off:
                raise
            report = {"error": _explain(error)}
            await self.settle()
        has_sent = self._traffic.has_sent and action.name not in READS
        if self._has_loaded or self.page is not page or (has_sent and self.page.url != url):
            self._trail = {"url": self.page.url, "inputs": []}
        elif action.name not in READS and "note" in report and (action.name in _SETS_A_VALUE or not has_sent):
            self._trail["inputs"].append((action.name, action.arguments, action.target and [*action.target]))
        return await self._report(report | {"sent": has_sent}, action.arguments.get("part", 1))

    async def refill(self) -> Report:
        """Enter again what another window had entered. Nothing is sent until the next input."""
        await self._traffic.guard(self.page)
        for name, arguments, target in self._trail["inputs"]:
            action = Action(name, arguments, target and Target(*target))
            with suppress(Error, HeadraceError):  # The page has changed, as its reader will see.
                await inputs.give(self, await self._find(action), action)
                await self.settle()
        await self._traffic.drop_held()
        return await self._report({"note": "The form was filled in again."}, 1)

    async def settle(self) -> None:
        await self._traffic.settle(self.page)
        if self.page.is_closed() and self.is_alive:
            self.page = self._context.pages[-1] if self._context.pages else await self._context.new_page()

    async def snapshot(self) -> str:
        # Playwright would wait for a lazy or slow frame. Once looked at, it is an empty page instead.
        for parent in {frame.parent_frame for frame in self.page.frames if not frame.url}:
            if parent:
                await parent.locator("iframe").evaluate_all(
                    "all => all.forEach(each => each.contentDocument)"
                )
        outline = await self.page.aria_snapshot(mode="ai", timeout=_SNAPSHOT_MILLISECONDS)
        return str(self.rules.vault.redact(outline))

    async def _read(self, action: Action) -> Report:
        given = action.arguments
        match action.name:
            case "navigate":
                await self._navigate(given["url"])
            case "back":
                await self.page.go_back(wait_until="domcontentloaded")
            case "tab" if given["number"] > len(self._context.pages):
                raise HeadraceError("bad_arguments", f"There is no tab {given['number']}.")
            case "tab":
                self.page = self._context.pages[int(given["number"]) - 1]
                await self.page.bring_to_front()
            case "read":
                text = await (await self._find(action)).inner_text() if action.target else None
                text = self.rules.vault.redact(
                    text if text is not None else await self.page.inner_text("body")
                )
                return {"note": "Done.", "text": snapshots.part_of(text, int(given.get("part", 1)))}
            case "look":
                await asyncio.sleep(given.get("seconds", 0))
                if self._traffic.held:
                    return self._ask(await self._held(action), action)
        await self.settle()
        return {"note": "Done."}

    async def _navigate(self, url: str) -> None:
        try:
            response = await self.page.goto(str(web_address(url)), wait_until="domcontentloaded")
        except Error as error:
            if "Download is starting" not in error.message:
                raise
        else:
            if response and response.status >= 400:
                self._notes.append(f"The site answered with status {response.status}.")

    async def _act(self, action: Action, approved: Submission | None) -> Report:
        """A form is held back before its button is pressed. All else that sends is caught on its way out."""
        traffic = self._traffic
        is_guarded = self.rules.asks_first or self._repeats(action)
        note = "Done."
        if approved is None:
            self._times_asked = 0
        if action.name != "send" and not (approved and approved["isHeld"] and traffic.held):
            element = await self._find(action)
            await _require_a_site(element)
            if is_guarded:
                await traffic.guard(self.page)
            elif not traffic.held:
                await traffic.release()
            form = await self._form_submitted_by(action, element)
            if is_guarded and form:
                now = self._submission(form, action)
                if not (approved and forms.matches(now, approved, self._times_asked)):
                    return self._ask(now, action)
                await traffic.release()
            note = await inputs.give(self, element, action)
            await self.settle()
        if traffic.held:
            now = await self._held(action)
            if not (approved and forms.matches(now, approved, self._times_asked)):
                return self._ask(now, action)
            await traffic.release()
            await self.settle()
        return {"note": note}

    def _repeats(self, action: Action) -> bool:
        """Whether it has sent something in a window that was lost. The model may have lost sight of that."""
        return action.sent_from not in (None, self.id)

    async def _form_submitted_by(self, action: Action, element: ElementHandle) -> dict[str, Any] | None:
        gesture = "click" if action.name in ("click", "upload") else action.arguments.get("key")
        if not gesture or not (await forms.read(element, gesture))["submits"]:
            return None
        await element.focus()  # A field that still has the focus may change its value when it is left.
        form = await forms.read(element, gesture)
        if form["invalid"]:
            raise HeadraceError("bad_arguments", f"The form was not sent. {' '.join(form['invalid'])}")
        return form

    async def _held(self, action: Action) -> Submission:
        frame = self.page.main_frame
        with suppress(Error):  # A form that is aimed at a new tab has no frame yet.
            frame = next(iter(self._traffic.held)).frame
        form = await forms.read(await frame.locator(":root").element_handle(), None)
        return self._submission(form, action)

    def _submission(self, form: dict[str, Any], action: Action) -> Submission:
        redact = self.rules.vault.redact
        doing = f"{action.name} {action.target}" if action.target else "send"
        requests = self._traffic.describe_held()
        return forms.submission(redact(form), redact(self.page.url), doing, redact(requests))

    def _ask(self, submission: Submission, action: Action) -> Report:
        self._times_asked += 1
        return {"asks": submission, "repeats": self._repeats(action)}

    async def _find(self, action: Action) -> ElementHandle:
        ref = action.arguments.get("ref")
        if action.view != self._view:
            found = snapshots.targets(await self.snapshot())
            ref = next((each for each, target in found.items() if target == action.target), None)
        with suppress(Error):  # Its frame has gone.
            if ref and (elements := await self.page.locator(f"aria-ref={ref}").element_handles()):
                return elements[0]
        raise HeadraceError("bad_arguments", f"The {action.target} is no longer on the page.")

    @property
    def _view(self) -> str:
        return f"{self.id}.{self._pages.index(self.page)}"

    async def _report(self, report: Report, part: int) -> Report:
        """`asks` and `text` have been redacted already, and doing so twice would mangle the labels."""
        downloads = []
        while self._downloads:
            downloads += await self._finish(self._downloads.pop(0))
        page = await self._observe(is_whole="asks" in report)
        notes, self._notes = [*self._notes, *self._proxy.take_failures()], []
        if self._traffic.held and "asks" not in report:
            notes.append(
                "The page wants to send something, which needs an approval. Call look to ask for it."
            )
        told = {name: report[name] for name in ("note", "error") if name in report} | {"warnings": notes}
        page["snapshot"] = snapshots.part_of(page["snapshot"], 1 if "text" in report else int(part))
        return {**report, **self.rules.vault.redact(told), **page, "downloads": downloads}

    async def _observe(self, *, is_whole: bool, looks: int = _LOOKS) -> Report:
        page, vault = self.page, self.rules.vault
        try:
            title, snapshot, screenshot = await asyncio.gather(
                page.title(), self.snapshot(), self._screenshot(is_whole=is_whole)
            )
            tabs = [each.url for each in self._context.pages]
            seen = vault.redact({"url": page.url, "title": title, "tabs": tabs if len(tabs) > 1 else []})
            return {**seen, "view": self._view, "snapshot": snapshot, "screenshot": screenshot}
        except Error as error:
            if looks == 1 or not self.is_alive:
                message = f"The browser has stopped answering: {vault.redact(_explain(error))}"
                raise HeadraceError("browser_error", message, transient=True, cut_off=True) from None
        await self.settle()  # The page was changing.
        return await self._observe(is_whole=is_whole, looks=looks - 1)

    async def _screenshot(self, *, is_whole: bool) -> bytes | None:
        """An action is not put in doubt for the want of a picture."""
        page = self.page
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(_SCREENSHOT_SECONDS):
                is_whole = is_whole and await page.evaluate("document.body?.scrollHeight ?? 0") <= _TALLEST
                masks = await self.rules.vault.masks([frame for frame in page.frames if frame.url])
                return await page.screenshot(
                    type="jpeg", quality=60, full_page=is_whole, mask=masks, timeout=0
                )
        return None

    async def _finish(self, download: Download) -> list[dict[str, Any]]:
        name = self.rules.vault.redact(download.suggested_filename)
        if failure := await download.failure():
            self._notes.append(f'The download of "{name}" failed: {failure}.')
            return []
        path = await download.path()
        if path.stat().st_size > DOWNLOAD_BYTES:
            self._notes.append(f'"{name}" was not kept: it is over {DOWNLOAD_BYTES // limits.MIB} MiB.')
            return []
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return [{"name": name, "mediaType": media_type, "data": await asyncio.to_thread(path.read_bytes)}]

    async def _on_page(self, page: Page) -> None:
        self._pages.append(page)
        self._traffic.watch(page)
        page.on("download", lambda download: self._downloads.append(download))
        page.on("crash", lambda _: setattr(self, "_has_crashed", True))
        page.on("domcontentloaded", self._on_load)
        if len(self._context.pages) > _MOST_TABS:
            self._notes.append(f"A new tab was closed, because {_MOST_TABS} are open.")
            await page.close()
        elif len(self._pages) > 1:
            self._notes.append(f"Tab {len(self._context.pages)} has opened. Call tab to see it.")

    def _on_load(self, page: Page) -> None:
        self._has_loaded |= page is self.page

    async def _on_dialog(self, dialog: Dialog) -> None:
        self._notes.append(f'The page said "{dialog.message}", and was answered with OK.')
        with suppress(Error):
            await dialog.accept()


async def _require_a_site(element: ElementHandle) -> None:
    """Chromium's own pages offer to go past a bad certificate, and to send a form again."""
    frame = await element.owner_frame()
    if frame and frame.url.startswith("chrome-error:"):
        raise HeadraceError(
            "bad_arguments", "This is the browser's error page. Call back, navigate or giveUp."
        )


def _explain(error: Error | HeadraceError) -> str:
    """Playwright's message, with the one line of its log that says what was in the way."""
    lines = error.message.splitlines() or [""]
    causes = [line.strip(" -") for line in lines[1:] if "intercepts" in line or "is not" in line]
    return " ".join([lines[0], *causes[-1:]])
