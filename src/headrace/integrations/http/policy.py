"""Protects against SSRF: a host that a run computed or a model chose must be public, or be explicitly allowed."""

import asyncio
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from headrace.common.errors import HeadraceError

_NAT64 = ip_network("64:ff9b::/96")


class AddressPolicy:
    def __init__(self, allow: Iterable[str]) -> None:
        self._names: list[tuple[str, int | None]] = []
        self._networks: list[tuple[IPv4Network | IPv6Network, int | None]] = []
        for entry in allow:
            host, port = _split(entry)
            try:
                self._networks.append((ip_network(host, strict=False), port))
            except ValueError:
                self._names.append((host.lower(), port))

    def allows_name(self, host: str, port: int) -> bool:
        return any(name == host.lower() and allowed in (None, port) for name, allowed in self._names)

    def check_address(self, address: str, port: int) -> None:
        """Raise if the IP address is not allowed. Call this on the exact address that is about to be connected to."""
        ip = ip_address(address.partition("%")[0])
        if isinstance(ip, IPv6Address):
            ip = ip.ipv4_mapped or ip.sixtofour or (IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
        if ip.is_global and not ip.is_multicast:
            return
        if not any(ip in network and allowed in (None, port) for network, allowed in self._networks):
            place = f"[{ip}]:{port}" if ip.version == 6 else f"{ip}:{port}"
            raise HeadraceError(
                "address_refused",
                f'A computed URL may not reach the private address {place}. To allow it, add "{place}" '
                "to network.allow in headrace.yaml.",
            )

    async def resolve(self, host: str, port: int) -> list[str]:
        """Return the host's allowed addresses.

        Connect to one of them, because the name may resolve differently next time.
        """
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise HeadraceError(
                "connection_failed", f"{host} cannot be found: {error}.", transient=True
            ) from None
        addresses = list(dict.fromkeys(str(info[4][0]) for info in found))
        if self.allows_name(host, port):
            return addresses
        allowed = []
        for address in addresses:
            with suppress(HeadraceError):
                self.check_address(address, port)
                allowed.append(address)
        if not allowed:
            self.check_address(addresses[0], port)
        return allowed


def _split(entry: str) -> tuple[str, int | None]:
    entry = entry.strip().rpartition("://")[2].rstrip("/")
    host, colon, port = entry.rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return entry.strip("[]"), None
