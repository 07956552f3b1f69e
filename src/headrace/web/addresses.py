"""Works out whether a request comes from this machine, and parses addresses and host names."""

from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

_ADDED_BY_PROXIES = frozenset(
    {
        *("forwarded", "via", "x-real-ip", "cf-connecting-ip"),
        *("x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-prefix"),
    }
)


def is_straight_from_loopback(peer: str | None, headers: dict[str, str], is_http_1_0: bool) -> bool:
    """Whether the caller is on this machine. A request that a local proxy has forwarded does not count."""
    # By default, nginx adds no header. It is recognised by its use of HTTP/1.0 with "Connection: close".
    if is_http_1_0 and headers.get("connection") == "close":
        return False
    return _ADDED_BY_PROXIES.isdisjoint(headers) and _are_loopback(peer, headers.get("host", "localhost"))


@lru_cache(maxsize=64)
def _are_loopback(peer: str | None, host: str) -> bool:
    if not peer or not is_loopback(peer):
        return False
    name = host_name(host)
    return is_loopback(name) or name in ("0.0.0.0", "::")


def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address.is_loopback if address else host == "localhost"


def parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an IP address, which may have a port, as some proxies write it. An IPv4-mapped address becomes IPv4."""
    has_port_or_brackets = text.startswith("[") or text.count(":") == 1
    try:
        address = ip_address(host_name(text) if has_port_or_brackets else text)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def network_of(address: str) -> str:
    """One subscriber has a whole /64 of IPv6 addresses."""
    return IPv6Address(address).packed[:8].hex() if ":" in address else address


def host_name(host: str) -> str:
    """The host name in a URL or a Host header, in lower case. Empty if there is none."""
    with suppress(ValueError):
        return urlsplit(f"//{host.rpartition('://')[2]}").hostname or ""
    return ""
