"""Finds the route of a request, among the server's own and those that live triggers declare."""

import logging
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import unquote

from headrace.common.errors import HeadraceError
from headrace.engine.backend import Backend
from headrace.flow.graph import Graph
from headrace.web.request import Request
from headrace.web.routes import Route, live_routes

log = logging.getLogger("headrace")
Params = dict[str, str]


class Router:
    def __init__(self, engine: Backend, own: Mapping[str, Route]) -> None:
        """`own` holds the server's routes by their first path segment. Each handles every path under it."""
        self._engine, self._own = engine, own
        self._graph: Graph | None = None

    def _live_routes(self) -> list[Route]:
        routes = live_routes(self._engine)
        if self._engine.settings.channels:
            from headrace.integrations.channels.report_routes import report_routes

            routes += report_routes(self._engine, {route.path for route in routes})
        return routes

    def _index_live_routes(self) -> None:
        self._fixed: dict[str, dict[str, Route]] = {}
        self._fixed_in_any_case: dict[str, list[Route]] = {}
        self._patterns: list[tuple[list[str], Route]] = []
        for route in self._live_routes():
            parts = route.path.strip("/").split("/")
            path = "/" + "/".join(parts)
            if parts[0] in self._own:
                log.error("A trigger cannot answer at %s, which belongs to the server.", path)
            elif "/:" in path:
                self._patterns.append((parts, route))
            else:
                self._fixed[path] = dict.fromkeys(route.methods, route) | self._fixed.get(path, {})
                self._fixed_in_any_case.setdefault(_folded(path), []).append(route)
        self._graph = self._engine.graph

    def find(self, request: Request, method: str) -> Route:
        """It also sets the request's `params`."""
        if self._graph is not self._engine.graph:
            self._index_live_routes()
        path = request.path.rstrip("/")
        if (by_method := self._fixed.get(path)) and method in by_method:
            return by_method[method]
        if route := self._own.get(request.path.split("/", 2)[1]):
            return route
        allowed: dict[str, None] = {}
        for route, params in self._looser_matches(request, path):
            if method in route.methods:
                request.params = params
                return route
            allowed |= dict.fromkeys(route.methods)
        if allowed:
            methods = ", ".join(allowed)
            raise HeadraceError("method_not_allowed", f"This address takes {methods}.", allow=methods)
        raise HeadraceError("not_found", f"No live flow answers at {request.path:.200}.")

    def _looser_matches(self, request: Request, path: str) -> Iterator[tuple[Route, Params | None]]:
        """Best first: a match in the same letter case always wins over one in another."""
        # Split before decoding, so that a value may hold a slash.
        raw_parts = request.raw_path.decode(errors="replace").rstrip("/").split("/")
        parts = [unquote(part) for part in raw_parts[request.root.count("/") + 1 :]]
        yield from self._matching_patterns(parts, str)
        yield from ((route, None) for route in self._fixed_in_any_case.get(_folded(path), ()))
        yield from self._matching_patterns(parts, _folded)

    def _matching_patterns(
        self, parts: list[str], spell: Callable[[str], str]
    ) -> Iterator[tuple[Route, Params]]:
        for pattern, route in self._patterns:
            if len(pattern) == len(parts):
                pairs = list(zip(pattern, parts, strict=True))
                if all(given and (own.startswith(":") or spell(own) == spell(given)) for own, given in pairs):
                    yield route, {own[1:]: given for own, given in pairs if own.startswith(":")}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
