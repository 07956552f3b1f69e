"""Finds the address of a caller who comes through proxies."""

from collections.abc import Iterable
from ipaddress import ip_network

from headrace.web.addresses import parse_address

_MOST_HOPS = 16


class Proxies:
    def __init__(self, trusted: Iterable[str]) -> None:
        self._trusted = [ip_network(each) for each in ("127.0.0.0/8", "::1", *trusted)]

    def client(self, peer: str | None, forwarded_for: str) -> str | None:
        """The nearest hop that is not a trusted proxy. None if the proxies do not say who that is.

        Each proxy appends the address that it saw. The caller may have forged the entries further left.
        """
        hops = [hop.strip() for hop in forwarded_for.rsplit(",", _MOST_HOPS) if hop]
        address = None
        for hop in reversed([*hops, peer] if peer else hops):  # A Unix socket has no peer address.
            address = parse_address(hop)
            if address is None or not any(address in network for network in self._trusted):
                return str(address) if address else None
        return str(address) if hops else None
