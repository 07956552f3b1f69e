"""Lists of hosts, as authors write them: `shop.example`, `*.shop.example`, `localhost:8080` or a URL."""

from collections.abc import Iterable

from yarl import URL

from headrace.common.errors import HeadraceError


class Hosts:
    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = [_parse(entry) for entry in entries]

    def has(self, host: str, port: int | None) -> bool:
        host = host.lower()
        return any(
            host.removeprefix("www.") == name.removeprefix("www.") or (is_wild and host.endswith(f".{name}"))
            for name, is_wild, only_port in self._entries
            if only_port in (None, port)
        )

    def has_url(self, address: str) -> bool:
        url = URL(address)
        return url.scheme in ("http", "https") and self.has(url.raw_host or "", url.port)


def web_address(address: str) -> URL:
    try:
        url = URL(address.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise HeadraceError("bad_value", f'"{address:.100}" is not an http or https URL.')
    return url


def _parse(entry: str) -> tuple[str, bool, int | None]:
    scheme, _, place = entry.strip().rpartition("://")
    try:
        url = URL(f"//{place.removeprefix('*.')}")
        host, port = url.raw_host, url.explicit_port
    except ValueError:
        host = None
    if not host or "*" in host:
        raise HeadraceError(
            "bad_value",
            f'"{entry:.100}" is not a host. Write shop.example, *.shop.example or localhost:8080.',
        )
    return host.lower(), place.startswith("*."), port or (443 if scheme.lower() == "https" else None)
