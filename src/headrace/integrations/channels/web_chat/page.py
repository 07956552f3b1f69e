"""Serves the widget's script with a channel's settings in it, and the page that shows it alone."""

import gzip
import hashlib
import html
import json
from functools import cached_property
from pathlib import Path

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.integrations.channels.web_chat import posts
from headrace.integrations.channels.web_chat.settings import Appearance, WebSettings
from headrace.web.request import Request

_BUNDLE = Path(__file__).parents[3] / "server/static/widget.js"
_POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'"
_PAGE = """<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content">
<meta name="color-scheme" content="{scheme}">
<title>{title}</title>
<link rel="icon" href="data:,">
<script src="{folder}widget.js" data-layout="page" defer></script>
</html>
"""


class Page:
    def __init__(self, channel: str, settings: WebSettings) -> None:
        self._channel, self._settings = channel, settings

    def serve_html(self, request: Request) -> None:
        settings = self._settings
        page = _PAGE.format(
            language=settings.language,
            scheme="light dark" if settings.theme == "auto" else settings.theme,
            title=html.escape(settings.title),
            folder="" if request.path.endswith("/") else f"{self._channel}/",  # Relative, for any prefix.
        )
        headers = {
            "content-type": "text/html; charset=utf-8",
            "content-security-policy": f"{_POLICY}; frame-ancestors 'self' {' '.join(settings.origins)}".strip(),
            "cache-control": "no-cache",
        }
        request.respond(200, headers, page.encode())

    def serve_script(self, request: Request) -> None:
        plain, zipped, tag = self._script
        headers = {
            "content-type": "text/javascript; charset=utf-8",
            "cache-control": "no-cache",
            "etag": tag,
            "vary": "accept-encoding",
            "cross-origin-resource-policy": "cross-origin",
        }
        if tag in request.headers.get("if-none-match", ""):
            request.respond(304, headers)
        elif "gzip" in request.headers.get("accept-encoding", ""):
            request.respond(200, headers | {"content-encoding": "gzip"}, zipped)
        else:
            request.respond(200, headers, plain)

    @cached_property
    def _script(self) -> tuple[bytes, bytes, str]:
        """The script, the same compressed, and its ETag."""
        if not _BUNDLE.exists():
            raise HeadraceError(
                "unavailable", "The widget is not built. In editor/, run: npm ci && npm run build"
            )
        authentication = self._settings.authentication
        settings = self._settings.model_dump(by_alias=True, include=set(Appearance.model_fields)) | {
            "authentication": authentication.type if authentication else "none",
            "limits": {
                "characters": posts.MOST_CHARACTERS,
                "files": posts.MOST_FILES,
                "bytes": limits.FILE_BYTES,
            },
        }
        plain = b"(SETTINGS=>{%b\n})(%b);\n" % (_BUNDLE.read_bytes(), json.dumps(settings).encode())
        return plain, gzip.compress(plain), f'W/"{hashlib.sha256(plain).hexdigest()[:16]}"'
