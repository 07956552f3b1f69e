"""Serves the editor's files. Its URLs are all relative, so it works under any prefix."""

import asyncio
import gzip
import secrets
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from headrace.common.errors import HeadraceError
from headrace.web.request import Request

_STATIC = Path(__file__).parent / "static"
_TYPES = {
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self' data: blob:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ALWAYS = {"referrer-policy": "no-referrer"}


async def serve_page(request: Request) -> None:
    asset = _assets().get(request.path)
    if asset is None and request.path != "/":
        raise HeadraceError("not_found", f"There is nothing at {request.path:.200}.")
    if request.method not in ("GET", "HEAD"):
        raise HeadraceError("method_not_allowed", "The editor's files can only be read.", allow="GET, HEAD")
    if asset:
        await _serve_asset(request, asset)
    elif request.raw_path.endswith(b"/"):
        _serve_index(request)
    else:  # Relative URLs only stay under the prefix if it ends in a slash.
        query = request.query.decode("latin-1")
        place = f"./{quote(request.root.rpartition('/')[2])}/" + (f"?{query}" if query else "")
        request.respond(307, {"location": place})


def _serve_index(request: Request) -> None:
    index = _STATIC / "index.html"
    if not index.exists():
        raise HeadraceError(
            "unavailable", "The editor is not built. In editor/, run: npm ci && npm run build"
        )
    nonce = secrets.token_urlsafe(16)  # The component library and the code editor write style elements.
    headers = _ALWAYS | {
        "content-type": "text/html; charset=utf-8",
        "content-security-policy": _POLICY.format(nonce=nonce),
        "cache-control": "no-store",
    }
    request.respond(200, headers, index.read_bytes().replace(b"NONCE", nonce.encode()))


async def _serve_asset(request: Request, path: Path) -> None:
    """An asset's name holds its digest, so it never changes."""
    headers = _ALWAYS | {
        "content-type": _TYPES[path.suffix],
        "cache-control": "public, max-age=31536000, immutable",
        "vary": "accept-encoding",
    }
    if zipped := "gzip" in request.headers.get("accept-encoding", ""):
        headers["content-encoding"] = "gzip"
    request.respond(200, headers, await asyncio.to_thread(_content, path, zipped))


def _assets() -> dict[str, Path]:
    return {f"/assets/{path.name}": path for path in _STATIC.glob("assets/*") if path.suffix in _TYPES}


@lru_cache(maxsize=64)
def _content(path: Path, zipped: bool) -> bytes:
    return gzip.compress(path.read_bytes(), 4) if zipped else path.read_bytes()
