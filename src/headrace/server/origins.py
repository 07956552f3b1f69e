"""Keeps other sites' pages from calling the server through a visitor's browser."""

from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from headrace.errors import HeadraceError
from headrace.flow.server import ServerSettings
from headrace.server.request import Request


class Origins:
    def __init__(self, settings: ServerSettings) -> None:
        self._origins = {origin.lower().rstrip("/") for origin in settings.origins}
        self._hosts = {"localhost", *("*" if host == "*" else _name_of(host) for host in settings.hosts)}
        self._is_own_host = lru_cache(maxsize=64)(self._look_at_host)

    def admit(self, request: Request) -> bool:
        """Raise for a foreign caller. Returns whether it is another site that is configured."""
        host = request.headers.get("host", "localhost")
        if not self._is_own_host(host, request.listening_on):
            raise _foreign(f'the host name "{host:.100}"', "hosts")
        origin = request.headers.get("origin")
        if origin is None or origin.partition("://")[2].lower() == host.lower():
            return False
        if self._origins.isdisjoint((origin.lower(), "*")):
            raise _foreign(f'the origin "{origin:.100}"', "origins")
        request.permissions = {"access-control-allow-origin": origin, "vary": "origin"}
        return True

    def _look_at_host(self, host: str, listening_on: str) -> bool:
        """A page can point a name of its own at this machine. It cannot do that with an address."""
        name = _name_of(host)
        with suppress(ValueError):
            ip_address(name)
            return True
        return name == listening_on or not self._hosts.isdisjoint((name, "*"))


def answer_preflight(request: Request) -> None:
    allowed = {
        "access-control-allow-methods": request.headers["access-control-request-method"],
        "access-control-allow-headers": request.headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    request.respond(204, allowed)


def _name_of(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host.rpartition('://')[2]}").hostname or ""
    return ""


def _foreign(what: str, setting: str) -> HeadraceError:
    return HeadraceError(
        "forbidden", f"This server does not know {what}. Add it to server.{setting} in headrace.yaml."
    )
