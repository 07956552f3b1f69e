"""The pages of a web site, found by following its links or from a sitemap."""

import asyncio
import html
import re
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from urllib.parse import unquote
from urllib.robotparser import RobotFileParser

from yarl import URL

from headrace.common.bodies import read_content_type
from headrace.common.errors import HeadraceError
from headrace.integrations.http.client import HttpClient, Request, Response
from headrace.integrations.http.retry_after import retry_after
from headrace.integrations.http.urls import origin_of, parse_url
from headrace.knowledge.content import Content, Entry, Key
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.readers import format_of
from headrace.knowledge.readers.document import unreadable
from headrace.knowledge.sources import Gaps
from headrace.knowledge.types import Progress

_AGENT = "Headrace"
_PAGE_SECONDS = 30
_LONGEST_URL = 1000
_LINKS_AT_A_TIME = 200
_GOES_UP = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")
_ASSET = re.compile(r"\.(png|jpe?g|gif|webp|svg|ico|css|js|zip|gz|exe|dmg|mp[34]|mov|woff2?)$", re.IGNORECASE)
_SITEMAP = re.compile(rb"<(urlset|sitemapindex)\b")
_LOCATION = re.compile(r"<loc>\s*(?:<!\[CDATA\[)?([^<\]\s]+)")


class Site:
    """It reads one page at a time, and only those at or below its address."""

    def __init__(self, origin: str, client: HttpClient, max_pages: int) -> None:
        self.origin, self._client, self._max_pages = origin, client, max_pages

    async def entries(
        self, versions: Mapping[Key, str], reader: ReaderProcess, progress: Progress
    ) -> AsyncGenerator[Entry, None]:
        first, prefix = await self.first_page()
        follows_links = not _is_sitemap(first)
        frontier = _Frontier(first.url, prefix, await self._robots(first.url), self._max_pages)
        failures: list[str] = []
        texts: set[int] = set()
        while frontier.pending:
            url = frontier.pending.popleft()
            try:
                response = first if url == first.url else await self._get(url)
            except HeadraceError as error:
                if error.transient:
                    # Some pages may be linked only from this one.
                    await frontier.add([] if failures else [key.source for key in versions], url)
                    failures.append(f"{url}: {error.message}")
                progress["total"] += 1
                yield Entry(
                    Key(self.origin, str(url)), "", None if error.transient else Content(error=error.message)
                )
                continue
            if response.status != 200 or (response.url != url and not frontier.visit(response.url)):
                continue
            if (content := await _read(response, reader)) is not None:
                if follows_links or _is_sitemap(response):
                    await frontier.add(content.links, response.url)
                text = hash(tuple(piece.text for piece in content.pieces))
                is_copy = text in texts and not content.error
                if (content.pieces or content.error) and not is_copy and "robots" not in content.labels:
                    texts.add(text)
                    progress["total"] += 1
                    yield Entry(Key(self.origin, str(response.url)), "", content)
        if failures:
            raise Gaps("unreadable", f"{len(failures)} of its pages could not be fetched. {failures[0]}")
        if frontier.is_full:
            raise Gaps("unreadable", f'It has more than {self._max_pages:,} pages. Raise "maxPages".')

    async def first_page(self) -> tuple[Response, str]:
        """The answer at the site's address, and how the address of each page must begin."""
        first = await self._get(address := parse_url(self.origin))
        if first.status != 200:
            raise unreadable(f"It answered {first.status}.")
        return first, f"{first.url.origin()}/" if _is_sitemap(first) else _prefix(address, first.url)

    async def _robots(self, url: URL) -> RobotFileParser:
        response, rules = await self._get(url.with_path("/robots.txt")), RobotFileParser()
        rules.parse(response.body.decode(errors="replace").splitlines() if response.status == 200 else [])
        return rules

    async def _get(self, url: URL, *, may_wait: bool = True) -> Response:
        """Raises a transient error unless the answer says for certain whether the page exists."""
        # The author wrote only the first host. The network policy applies to any other.
        is_computed = origin_of(url) != origin_of(parse_url(self.origin))
        try:
            async with asyncio.timeout(_PAGE_SECONDS):
                response = await self._client.request(
                    Request("GET", url, {"user-agent": _AGENT}, None, is_computed)
                )
        except TimeoutError:
            raise HeadraceError(
                "timeout", f"It did not answer within {_PAGE_SECONDS} s.", transient=True
            ) from None
        if may_wait and response.status in (429, 503) and (wait := retry_after(response.headers)) is not None:
            await asyncio.sleep(min(wait, _PAGE_SECONDS))
            return await self._get(url, may_wait=False)
        if response.status in (408, 429) or response.status >= 500:
            raise HeadraceError("http_error", f"It answered {response.status}.", transient=True)
        return response


class _Frontier:
    """The pages that are still to be fetched."""

    def __init__(self, start: URL, prefix: str, robots: RobotFileParser, max_pages: int) -> None:
        self.pending = deque([start])
        self.is_full = False
        self._seen, self._prefix, self._robots, self._max_pages = {start}, prefix, robots, max_pages

    async def add(self, links: list[str], base: URL) -> None:
        for number, link in enumerate(links, 1):
            if number % _LINKS_AT_A_TIME == 0:
                await asyncio.sleep(0)  # One page may have a million links.
            with suppress(HeadraceError):  # It is a mail address, for example.
                if self.visit(url := parse_url(link, base)):
                    self.pending.append(url)

    def visit(self, url: URL) -> bool:
        """Whether a page is new and wanted. From then on it is not new."""
        address = str(url)
        if url in self._seen or not address.startswith(self._prefix) or len(address) > _LONGEST_URL:
            return False
        if _GOES_UP.search(unquote(url.raw_path)):  # A server may decode it, and then leave the folder.
            return False
        if _ASSET.search(url.path) or not self._robots.can_fetch(_AGENT, address):
            return False
        self.is_full = len(self._seen) >= self._max_pages
        if not self.is_full:
            self._seen.add(url)
        return not self.is_full


def _prefix(written: URL, reached: URL) -> str:
    """The folder to stay in. A redirect may change only the scheme, the port and `www.`."""
    folder = (written.parent if written.suffix[1:].isalpha() else written).raw_path.rstrip("/") + "/"
    hosts = {str(url.host).removeprefix("www.") for url in (written, reached)}
    if len(hosts) > 1 or not f"{reached.raw_path}/".startswith(folder):
        target = reached.with_query(None)
        raise unreadable(
            f"It redirects to {target}, which is not below it. If it has moved, name that address."
        )
    return f"{reached.origin()}{folder}"


def _is_sitemap(response: Response) -> bool:
    return _SITEMAP.search(response.body[:1000]) is not None


async def _read(response: Response, reader: ReaderProcess) -> Content | None:
    """None if it is neither a document nor a sitemap."""
    body, content_type = response.body, response.headers.get("content-type", "")
    media_type, charset = (
        content_type.partition(";")[0].strip().lower(),
        read_content_type(content_type).charset,
    )
    if _is_sitemap(response):
        return Content(links=[*map(html.unescape, _LOCATION.findall(body.decode(errors="replace")))])
    try:
        # A page may be named after a file that it shows.
        name = "" if media_type == "text/html" else response.url.name
        format = format_of(name, media_type)
    except HeadraceError:
        return None
    if charset and media_type.startswith("text/"):
        with suppress(LookupError):
            body = body.decode(charset, "replace").removeprefix("\ufeff").encode("utf-8-sig")
    return await reader.read(body, format, response.url.name)
