"""Shares one Chromium among all tasks. Limits the active windows, and keeps a few more open for runs that wait."""

import asyncio
import os
import shutil
from collections.abc import Coroutine, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.common.errors import HeadraceError
from headrace.common.extras import require_extra
from headrace.common.tasks import Tasks
from headrace.engine.backend import Backend
from headrace.engine.clock import Timer
from headrace.security.secrets import is_sensitive

if TYPE_CHECKING:
    from playwright.async_api import Browser, Playwright

    from headrace.integrations.browser.window import Window

MAX_ACTIVE = 4
MAX_PARKED = 8
PARKED_SECONDS = 30 * 60
IDLE_SECONDS = 5 * 60
_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
)
_FLAGS = (
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-gpu",
    # Without this flag, Chromium describes each form to Google. Chromium refuses to connect to port 1. The flag
    # --disable-features is not used, because it would override Playwright's own list.
    "--autofill-server-url=https://autofill.invalid:1/",
)


class BrowserPool:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self.windows: dict[Hashable, Window] = {}
        self._slots = asyncio.Semaphore(MAX_ACTIVE)
        self._active: set[Hashable] = set()
        self._parked: dict[Hashable, Timer] = {}
        self._idle: Timer | None = None
        self._start_stop_lock = asyncio.Lock()
        self._closing = Tasks()
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None

    async def acquire(self, task: Hashable) -> None:
        """Wait for a free slot, unless the task already has one."""
        if task not in self._active:
            if timer := self._parked.pop(task, None):
                timer.cancel()
            await self._slots.acquire()
            self._active.add(task)

    def park(self, task: Hashable) -> None:
        """Release the task's slot. Its window stays open for a while, in case the task continues soon."""
        clock = self._engine.clock
        if task in self._active:
            self._active.remove(task)
            self._slots.release()
        if task in self.windows and task not in self._parked:
            self._parked[task] = clock.call_at(clock.now() + PARKED_SECONDS, lambda: self.discard(task))
            if len(self._parked) > MAX_PARKED:
                self.discard(next(iter(self._parked)))
        if self._idle:
            self._idle.cancel()
        if self._playwright:
            self._idle = clock.call_at(
                clock.now() + IDLE_SECONDS, lambda: self._close_soon(self._stop_if_idle())
            )

    def discard(self, task: Hashable) -> None:
        if timer := self._parked.pop(task, None):
            timer.cancel()
        if window := self.windows.pop(task, None):
            self._close_soon(window.close())
        self.park(task)

    async def browser(self) -> "Browser":
        async with self._start_stop_lock:
            if self._browser is None or not self._browser.is_connected():
                await self._stop()
                await self._start()
            assert self._browser
            return self._browser

    async def close(self) -> None:
        for timer in filter(None, (*self._parked.values(), self._idle)):
            timer.cancel()
        windows, self.windows = self.windows, {}
        await asyncio.gather(*self._closing, *(window.close() for window in windows.values()))
        async with self._start_stop_lock:
            await self._stop()

    async def _start(self) -> None:
        from playwright.async_api import Error, async_playwright

        self._playwright = await async_playwright().start()
        program = _find_program(self._playwright.chromium.executable_path)
        try:
            self._browser = await self._playwright.chromium.launch(
                executable_path=program,
                args=_FLAGS,
                env={name: value for name, value in os.environ.items() if not is_sensitive(name)},
                chromium_sandbox=_can_sandbox(),
                # Headrace handles Ctrl-C itself, so that active tasks can finish first.
                handle_sigint=False,
                handle_sigterm=False,
            )
        except Error as error:
            message = f"{program} did not start: {error.message.splitlines()[0]}"
            if "sandboxing" in error.message:
                message += " If this machine allows it no sandbox, set HEADRACE_BROWSER_SANDBOX=off."
            raise HeadraceError("browser_error", message, transient=True) from None

    def _close_soon(self, closing: Coroutine[Any, Any, None]) -> None:
        """Close in a task of the pool's own, because the engine cancels its background tasks when it stops."""
        self._closing.spawn(closing)

    async def _stop_if_idle(self) -> None:
        async with self._start_stop_lock:
            if not self.windows and not self._active:
                await self._stop()

    async def _stop(self) -> None:
        """Stop Playwright, which also closes its browsers."""
        playwright, self._playwright, self._browser = self._playwright, None, None
        if playwright:
            await playwright.stop()


def require_playwright() -> None:
    require_extra("browser", "A browser task", "playwright")


def _find_program(playwrights_own: str) -> str:
    if chosen := os.environ.get("HEADRACE_BROWSER"):
        if program := shutil.which(chosen):
            return program
        raise HeadraceError("no_browser", f'HEADRACE_BROWSER is "{chosen}", which is not a program.')
    if program := next(filter(None, map(shutil.which, _PROGRAMS)), None):
        return program
    if Path(playwrights_own).exists():
        return playwrights_own
    raise HeadraceError(
        "no_browser",
        "No Chromium or Chrome was found. Install one (apt install chromium, or playwright install chromium), "
        "or set HEADRACE_BROWSER to its path.",
    )


def _can_sandbox() -> bool:
    """Whether to use the sandbox. Chromium refuses to run as root with a sandbox."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    return not is_root and os.environ.get("HEADRACE_BROWSER_SANDBOX", "").lower() != "off"
