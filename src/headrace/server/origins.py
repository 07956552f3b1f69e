"""Keeps other sites' pages from calling the server through a visitor's browser."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from urllib.parse import urlsplit

from headrace.common.errors import HeadraceError
from headrace.config.server import ServerSettings
from headrace.web.addresses import host_name, parse_address
from headrace.web.request import Request


class Origins:
    def __init__(
        self,
        settings: ServerSettings,
        public_url: str | None,
        origins_of_route: Callable[[Request], Collection[str]],
    ) -> None:
        self._origins, self._origins_of_route = list(settings.origins), origins_of_route
        self._hosts = {"localhost", *("*" if host == "*" else host_name(host) for host in settings.hosts)}
        if public_url:
            parts = urlsplit(public_url)
            self._hosts.add(host_name(public_url))
            self._origins.append(f"{parts.scheme}://{parts.netloc}")
        self._is_allowed_host_cached = lru_cache(maxsize=64)(self._is_allowed_host)

    def admit(self, request: Request) -> bool:
        """Raise if the Host or Origin is not allowed. Returns whether it is an allowed cross-origin request."""
        host = request.headers.get("host", "localhost")
        if not self._is_allowed_host_cached(host, request.listening_on):
            raise _forbidden(f'the host name "{host:.100}"', "server.hosts")
        origin = request.headers.get("origin")
        if origin is None or origin.partition("://")[2].lower() == host.lower():
            return False
        if not (_is_among(origin, self._origins) or _is_among(origin, self._origins_of_route(request))):
            # server.origins would open every route to the site.
            channel = re.match(r"/channels/([\w-]{1,100})", request.path)
            setting = f"channels.{channel[1]}.origins" if channel else "server.origins"
            raise _forbidden(f'the origin "{origin:.100}"', setting)
        request.cors_headers = {"access-control-allow-origin": origin, "vary": "origin"}
        return True

    def _is_allowed_host(self, host: str, listening_on: str) -> bool:
        """Prevents DNS rebinding. An IP address is always allowed, because it cannot be rebound."""
        name = host_name(host)
        return bool(parse_address(name)) or name == listening_on or not self._hosts.isdisjoint((name, "*"))


def answer_preflight(request: Request) -> None:
    allowed = {
        "access-control-allow-methods": request.headers["access-control-request-method"],
        "access-control-allow-headers": request.headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    request.respond(204, allowed)


def _is_among(origin: str, allowed: Collection[str]) -> bool:
    return any(each.lower().rstrip("/") in (origin.lower(), "*") for each in allowed)


def _forbidden(what: str, setting: str) -> HeadraceError:
    return HeadraceError(
        "forbidden", f"This server does not know {what}. Add it to {setting} in headrace.yaml."
    )
