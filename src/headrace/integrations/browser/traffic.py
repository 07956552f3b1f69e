"""Tracks a window's requests: which are in flight, which submit data, and which must wait for an approval."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error, Frame, Page, Request, Response, Route, WebSocket
from yarl import URL

from headrace.common.errors import HeadraceError, status_is_ambiguous
from headrace.common.values import to_text
from headrace.integrations.browser.hosts import Hosts

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_NO_ANSWER = (
    "ERR_EMPTY_RESPONSE",
    "ERR_CONNECTION_RESET",
    "ERR_CONNECTION_CLOSED",
    "ERR_CONNECTION_ABORTED",
    "ERR_INVALID_HTTP_RESPONSE",
    "ERR_RESPONSE_HEADERS",
    "ERR_NETWORK_CHANGED",
    "ERR_HTTP2",
    "ERR_TIMED_OUT",
)
_NEVER_WAITED_FOR = ("ping", "eventsource", "media")
_BACKGROUND_SECONDS = 3
_WAIT_FOR_STABLE_DOM = """() => new Promise(resolve => {
    const done = () => { watcher.disconnect(); resolve() }
    let quiet = setTimeout(done, 80)
    const watcher = new MutationObserver(() => { clearTimeout(quiet); quiet = setTimeout(done, 80) })
    watcher.observe(document, {subtree: true, childList: true, attributes: true, characterData: true})
    setTimeout(done, 1000)
})"""
_SUBMIT_AGAIN = """url => HTMLFormElement.prototype.submit.call([...document.forms].findLast(form =>
    new URL(form.getAttribute("action") ?? "", document.baseURI).href.split("#")[0] === url))"""


class RequestTracker:
    def __init__(self, context: BrowserContext, allowed: Hosts | None) -> None:
        self._context = context
        self._allowed = allowed
        self.has_sent = False
        """Whether any request other than a read has been sent since `begin`."""
        self.held: dict[Request, Route] = {}
        self._is_routing = False
        self._guarded: Page | None = None
        """The page whose submissions are held until they are approved."""
        self._is_leaving = False
        self._site: str | None = None
        self._in_flight: set[Request] = set()
        self._awaited: set[Request] = set()
        self._uncertainty: str | None = None
        """The reason why the outcome of a submission is unknown, if it is."""
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("requestfinished", lambda request: self._in_flight.discard(request))
        context.on("requestfailed", self._on_failure)
        context.on("close", lambda _: self._forget())

    def watch(self, page: Page) -> None:
        page.on("framenavigated", self._on_navigation)
        page.on("websocket", self._on_socket)
        page.on("crash", lambda _: self._forget())

    def begin(self, page: Page) -> None:
        """Start tracking a new action.

        Requests that are still in flight from earlier actions are no longer waited for.
        """
        self.has_sent, self._uncertainty, self._site = False, None, urlsplit(page.url).hostname
        self._forget()

    async def guard(self, page: Page) -> None:
        """Hold every request that submits data, until `release` is called or another page is loaded."""
        if not self._is_routing:
            self._is_routing = True
            await self._context.route("**", self._route)
        self._guarded = page

    async def release(self) -> None:
        held, self.held, self._guarded = self.held, {}, None
        for request, route in held.items():
            if request.is_navigation_request():
                await request.frame.evaluate(_SUBMIT_AGAIN, request.url)
            else:
                self._on_request(request)
                await route.continue_()

    async def drop_held(self) -> None:
        held, self.held = self.held, {}
        for request, route in held.items():
            if not request.is_navigation_request():
                await route.abort()

    def describe_held(self) -> list[dict[str, Any]]:
        return [
            {"method": each.method, "url": each.url, "body": to_text(each.post_data_buffer or "")}
            for each in self.held
        ]

    async def settle(self, page: Page) -> None:
        """Wait for the responses to submissions, and a short while for other requests and DOM changes to end."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _BACKGROUND_SECONDS
        is_still = False
        while self._awaited or (loop.time() < deadline and (self._in_flight or not is_still)):
            is_still = False
            if self._awaited or self._in_flight or page.is_closed():
                await asyncio.sleep(0.02)
                is_still = page.is_closed()
                continue
            with suppress(Error):  # The page may have navigated meanwhile.
                await page.evaluate(_WAIT_FOR_STABLE_DOM)
                is_still = True
        if self._uncertainty:
            raise HeadraceError("connection_lost", self._uncertainty, cut_off=True)

    def on_connection_lost(self, host: str, port: int) -> bool:
        """Mark each submission that awaits this site's response as uncertain.

        Returns whether any outcome is uncertain.
        """
        for request in self._awaited:
            url = URL(request.url)
            if request.method not in _SAFE_METHODS and (url.raw_host, url.port) == (host, port):
                self._mark_uncertain(request, "got no answer")
        return self._uncertainty is not None

    def _mark_uncertain(self, request: Request, cause: str) -> None:
        self._uncertainty = f"{request.method} {request.url.partition('?')[0]} {cause}."

    def _forget(self) -> None:
        self._in_flight.clear()
        self._awaited.clear()

    def _must_wait(self, request: Request) -> bool:
        can_leave = self._allowed is None or self._allowed.has_url(request.url)
        return self._guarded is not None and request.method not in _SAFE_METHODS and can_leave

    async def _route(self, route: Route) -> None:
        request = route.request
        with suppress(Error):  # The page may have closed.
            if not self._must_wait(request):
                await route.continue_()
            elif request.resource_type == "ping":
                await route.abort()
            else:
                self.held[request] = route
                # A pending navigation would also block Playwright's calls to the page.
                if request.is_navigation_request():
                    await route.abort("aborted")

    def _on_request(self, request: Request) -> None:
        if request.resource_type in _NEVER_WAITED_FOR or self._must_wait(request):
            return
        sends, loads_a_tab = request.method not in _SAFE_METHODS, _loads_a_tab(request)
        self.has_sent |= sends
        self._is_leaving |= loads_a_tab
        self._in_flight.add(request)
        # A script's request to another site is usually analytics, so its outcome does not matter to the task.
        is_own = request.is_navigation_request() or _is_same_site(urlsplit(request.url).hostname, self._site)
        if loads_a_tab or (sends and is_own):
            self._awaited.add(request)

    def _on_response(self, response: Response) -> None:
        request = response.request
        is_submission = request in self._awaited and request.method not in _SAFE_METHODS
        has_retry_after = "retry-after" in response.headers
        if is_submission and status_is_ambiguous(response.status, has_retry_after=has_retry_after):
            self._mark_uncertain(request, f"was answered with status {response.status}")
        self._awaited.discard(request)

    def _on_failure(self, request: Request) -> None:
        was_cut_off = any(code in (request.failure or "") for code in _NO_ANSWER)
        if request in self._awaited and request.method not in _SAFE_METHODS and was_cut_off:
            self._mark_uncertain(request, "got no answer")
        if _loads_a_tab(request):
            self._is_leaving = False
        elif not request.is_navigation_request():
            self.held.pop(request, None)
        self._in_flight.discard(request)
        self._awaited.discard(request)

    def _on_navigation(self, frame: Frame) -> None:
        """Stop holding requests when a new page loads, because what a page sends on loading it sends on every visit.

        `pushState` does not count as a new page.
        """
        if frame.parent_frame is None and self._is_leaving:
            self._is_leaving = False
            if frame.page is self._guarded:
                self._guarded, self.held = None, {}
            # A page that was replaced never reports the end of its unfinished requests.
            self._in_flight = {each for each in self._in_flight if each.is_navigation_request()}

    def _on_socket(self, socket: WebSocket) -> None:
        socket.on("framesent", lambda _: setattr(self, "has_sent", True))


def _loads_a_tab(request: Request) -> bool:
    try:
        return request.is_navigation_request() and request.frame.parent_frame is None
    except Error:  # The first request of a new tab has no frame yet.
        return True


def _is_same_site(host: str | None, other: str | None) -> bool:
    return (host or "").split(".")[-2:] == (other or "").split(".")[-2:]
