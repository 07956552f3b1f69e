"""One task's browser context. It performs actions, and reports what the page shows after each."""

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
from headrace.integrations.browser.task_secrets import TaskSecrets
from headrace.integrations.browser.traffic import RequestTracker
from headrace.integrations.browser.uploads import Uploads
from headrace.integrations.http.policy import AddressPolicy

DOWNLOAD_BYTES = limits.RESPONSE_BYTES
_ELEMENT_MILLISECONDS = 5000
_SNAPSHOT_MILLISECONDS = 20_000
_MAX_TABS = 10
_OBSERVE_ATTEMPTS = 3
_SCREENSHOT_SECONDS = 10
_MAX_SCREENSHOT_HEIGHT = 5000
_PAGE_HEIGHT = "document.body?.scrollHeight ?? 0"
_SETS_A_VALUE = ("type", "typeSecret", "select", "upload")

Report = dict[str, Any]
"""The result of an action, and the page after it. docs/browser.md lists the fields."""


@dataclass(frozen=True)
class WindowSettings:
    """What a task's window may reach, type and upload, and whether its submissions need an approval."""

    allowed: Hosts | None
    policy: AddressPolicy
    secrets: TaskSecrets
    uploads: Uploads
    needs_approval: bool


class Window:
    page: Page
    storage: Any
    """The window's cookies and site storage, as they were last read."""
    _context: BrowserContext
    _traffic: RequestTracker

    def __init__(self, settings: WindowSettings) -> None:
        self.settings = settings
        self.id = os.urandom(4).hex()
        self._proxy = Proxy(settings.allowed, settings.policy)
        self._pages: list[Page] = []
        self._notes: list[str] = []
        self._downloads: list[Download] = []
        self._has_crashed = False
        self._has_loaded = False
        self._times_asked = 0
        self._restore_point: dict[str, Any] = {"url": "about:blank", "inputs": []}
        """How to restore the current page: the URL to open, and the inputs to enter there."""

    async def open(self, browser: Browser, storage: Any, url: str | None, entered: list[Any]) -> Report:
        """Open the window. `entered` holds the inputs that a lost window had entered on that page, for `refill`."""
        self.storage = storage
        self._context = await browser.new_context(
            proxy={"server": await self._proxy.start(), "bypass": "<-loopback>"},
            storage_state=storage,
            service_workers="block",
            viewport={"width": 1280, "height": 800},
        )
        self._context.set_default_timeout(_ELEMENT_MILLISECONDS)
        self._context.set_default_navigation_timeout(0)  # The effect has a timeout.
        self._traffic = RequestTracker(self._context, self.settings.allowed)
        self._proxy.on_unanswered = self._traffic.on_connection_lost
        self._context.on("page", self._on_page)
        self._context.on("dialog", self._on_dialog)
        self.page = await self._context.new_page()
        report = await self.perform(Action("navigate", {"url": url}) if url else Action("look", {}))
        self._restore_point["inputs"] = entered
        return report

    async def close(self) -> None:
        if hasattr(self, "_context"):
            with suppress(Error):  # The browser has died.
                await self._context.close()
        await self._proxy.close()

    @property
    def is_alive(self) -> bool:
        return not self._has_crashed and bool(self._context.browser and self._context.browser.is_connected())

    async def saved_state(self, *, with_databases: bool) -> dict[str, Any]:
        """The state that another window needs to take over from this one. It holds cookies, so it is a credential."""
        self.storage = await self._context.storage_state(indexed_db=with_databases)
        return {"storage": self.storage, **self._restore_point}

    async def perform(self, action: Action, approved: Submission | None = None) -> Report:
        """Perform an action. This raises only if the outcome is unknown, and the window cannot be used after that."""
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
            self._restore_point = {"url": self.page.url, "inputs": []}
        elif action.name not in READS and "note" in report and (action.name in _SETS_A_VALUE or not has_sent):
            self._restore_point["inputs"].append(
                (action.name, action.arguments, action.target and [*action.target])
            )
        return await self._report(report | {"sent": has_sent}, action.arguments.get("part", 1))

    async def refill(self) -> Report:
        """Enter again the inputs that a lost window had entered. Nothing is submitted until the next input action."""
        await self._traffic.guard(self.page)
        for name, arguments, target in self._restore_point["inputs"]:
            action = Action(name, arguments, target and Target(*target))
            # The page may have changed. The model sees that in the report.
            with suppress(Error, HeadraceError):
                await inputs.perform(self, await self._find(action), action)
                await self.settle()
        await self._traffic.drop_held()
        return await self._report({"note": "The form was filled in again."}, 1)

    async def settle(self) -> None:
        await self._traffic.settle(self.page)
        if self.page.is_closed() and self.is_alive:
            self.page = self._context.pages[-1] if self._context.pages else await self._context.new_page()

    async def snapshot(self) -> str:
        # Playwright would wait for a lazy or slow frame. Reading its contentDocument makes it an empty page instead.
        for parent in {frame.parent_frame for frame in self.page.frames if not frame.url}:
            if parent:
                await parent.locator("iframe").evaluate_all(
                    "all => all.forEach(each => each.contentDocument)"
                )
        outline = await self.page.aria_snapshot(mode="ai", timeout=_SNAPSHOT_MILLISECONDS)
        return str(self.settings.secrets.redact(outline))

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
                text = self.settings.secrets.redact(
                    text if text is not None else await self.page.inner_text("body")
                )
                return {"note": "Done.", "text": snapshots.part_of(text, int(given.get("part", 1)))}
            case "look":
                await asyncio.sleep(given.get("seconds", 0))
                if self._traffic.held:
                    return self._approval_request(await self._held(action), action)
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
        """Perform an input action.

        If an approval is needed, a form is stopped before its button is pressed, and any other submission is
        intercepted as a request.
        """
        traffic = self._traffic
        is_guarded = self.settings.needs_approval or self._repeats(action)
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
                    return self._approval_request(now, action)
                await traffic.release()
            note = await inputs.perform(self, element, action)
            await self.settle()
        if traffic.held:
            now = await self._held(action)
            if not (approved and forms.matches(now, approved, self._times_asked)):
                return self._approval_request(now, action)
            await traffic.release()
            await self.settle()
        return {"note": note}

    def _repeats(self, action: Action) -> bool:
        """Whether the action already submitted something in a window that was lost. The model may not know that."""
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
        redact = self.settings.secrets.redact
        doing = f"{action.name} {action.target}" if action.target else "send"
        requests = self._traffic.describe_held()
        return forms.submission(redact(form), redact(self.page.url), doing, redact(requests))

    def _approval_request(self, submission: Submission, action: Action) -> Report:
        self._times_asked += 1
        return {"asks": submission, "repeats": self._repeats(action)}

    async def _find(self, action: Action) -> ElementHandle:
        ref = action.arguments.get("ref")
        if action.view != self._view:
            found = snapshots.targets(await self.snapshot())
            ref = next((each for each, target in found.items() if target == action.target), None)
        with suppress(Error):  # The element's frame may be gone.
            if ref and (elements := await self.page.locator(f"aria-ref={ref}").element_handles()):
                return elements[0]
        raise HeadraceError("bad_arguments", f"The {action.target} is no longer on the page.")

    @property
    def _view(self) -> str:
        return f"{self.id}.{self._pages.index(self.page)}"

    async def _report(self, report: Report, part: int) -> Report:
        """Add the page to a report.

        `asks` and `text` are already redacted, and redacting them again would break the labels.
        """
        downloads = []
        while self._downloads:
            downloads += await self._finish_download(self._downloads.pop(0))
        page = await self._observe(full_page="asks" in report)
        notes, self._notes = [*self._notes, *self._proxy.take_failures()], []
        if self._traffic.held and "asks" not in report:
            notes.append(
                "The page wants to send something, which needs an approval. Call look to ask for it."
            )
        messages = {name: report[name] for name in ("note", "error") if name in report} | {"warnings": notes}
        page["snapshot"] = snapshots.part_of(page["snapshot"], 1 if "text" in report else int(part))
        return {**report, **self.settings.secrets.redact(messages), **page, "downloads": downloads}

    async def _observe(self, *, full_page: bool, attempts: int = _OBSERVE_ATTEMPTS) -> Report:
        page, secrets = self.page, self.settings.secrets
        try:
            title, snapshot, screenshot = await asyncio.gather(
                page.title(), self.snapshot(), self._screenshot(full_page=full_page)
            )
            tabs = [each.url for each in self._context.pages]
            seen = secrets.redact({"url": page.url, "title": title, "tabs": tabs if len(tabs) > 1 else []})
            return {**seen, "view": self._view, "snapshot": snapshot, "screenshot": screenshot}
        except Error as error:
            if attempts == 1 or not self.is_alive:
                message = f"The browser has stopped answering: {secrets.redact(_explain(error))}"
                raise HeadraceError("browser_error", message, transient=True, cut_off=True) from None
        await self.settle()  # The page was changing.
        return await self._observe(full_page=full_page, attempts=attempts - 1)

    async def _screenshot(self, *, full_page: bool) -> bytes | None:
        """Take a screenshot, or return None. A failed screenshot must not make the action's outcome unknown."""
        page = self.page
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(_SCREENSHOT_SECONDS):
                full_page = full_page and await page.evaluate(_PAGE_HEIGHT) <= _MAX_SCREENSHOT_HEIGHT
                masks = await self.settings.secrets.masks([frame for frame in page.frames if frame.url])
                return await page.screenshot(
                    type="jpeg", quality=60, full_page=full_page, mask=masks, timeout=0
                )
        return None

    async def _finish_download(self, download: Download) -> list[dict[str, Any]]:
        name = self.settings.secrets.redact(download.suggested_filename)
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
        if len(self._context.pages) > _MAX_TABS:
            self._notes.append(f"A new tab was closed, because {_MAX_TABS} are open.")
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
    """Refuse to act on Chromium's error pages, which have buttons to ignore a bad certificate and to resend a form."""
    frame = await element.owner_frame()
    if frame and frame.url.startswith("chrome-error:"):
        raise HeadraceError(
            "bad_arguments", "This is the browser's error page. Call back, navigate or giveUp."
        )


def _explain(error: Error | HeadraceError) -> str:
    """Playwright's message, with the one line of its log that says what blocked the action."""
    lines = error.message.splitlines() or [""]
    causes = [line.strip(" -") for line in lines[1:] if "intercepts" in line or "is not" in line]
    return " ".join([lines[0], *causes[-1:]])
