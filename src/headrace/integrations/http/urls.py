"""Parses URLs without re-encoding them, because a signed link breaks if even one escape changes."""

import re
from collections.abc import Iterable
from urllib.parse import quote, urlencode, urlsplit

from yarl import URL

from headrace.common.errors import HeadraceError

_LONE_PERCENT = re.compile("%(?![0-9a-fA-F]{2})")
_ALLOWED = "%!$&'()*+,/:;=?@"


def parse_url(address: str, base: URL | None = None) -> URL:
    """Parse an http or https URL. A relative one is resolved against `base`."""
    try:
        parts = urlsplit(address.strip())
        path, query = _legal(parts.path), _legal(parts.query)
        if parts.netloc:
            base = URL(f"{parts.scheme or (base and base.scheme)}://{parts.netloc}")
        elif parts.scheme:
            base = None
        url = base and base.join(URL.build(path=path, query_string=query, encoded=True))
    except ValueError:
        url = None
    if not url or url.scheme not in ("http", "https") or not url.host:
        raise HeadraceError("bad_value", f'"{address:.100}" is not an http or https URL.')
    return url


def with_query(url: URL, fields: Iterable[tuple[str, str]]) -> URL:
    query = "&".join(filter(None, [url.raw_query_string, urlencode(list(fields), quote_via=quote)]))
    return url.join(URL.build(query_string=query, encoded=True))


def origin_of(url: URL) -> str:
    return f"{url.scheme}://{url.host_port_subcomponent}"


def _legal(part: str) -> str:
    """Escapes only the characters that no URL may hold, such as a space or an accent."""
    return quote(_LONE_PERCENT.sub("%25", part), safe=_ALLOWED)
