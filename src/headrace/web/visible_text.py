"""Filters a run's events, so that a caller is streamed no more than the final reply will show."""

from typing import Any

from headrace.flow.graph import Graph
from headrace.web.visibility import Visibility


class VisibleText:
    def __init__(self, graph: Graph, visibility: Visibility) -> None:
        self._graph, self._visibility = graph, visibility
        self._is_visible: dict[str, bool] = {}
        self._has_tokens = False

    def filter(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The `token`, `message` or `reset` that the caller gets for an event, if any."""
        kind, name, visibility = event["type"], event["node"], self._visibility
        if kind == "node":
            # Other events carry only the node's name, which nodes of two flows may share.
            node = self._graph.nodes.get(f"{event['flow']}/{name}")
            self._is_visible[name] = self._is_visible.get(name, True) and bool(
                node and visibility.shows(node)
            )
        elif not self._is_visible.get(name, name in visibility.shown_after_a_wait):
            return None
        elif kind in ("token", "message"):
            self._has_tokens = kind == "token"
            return {"type": kind, "text": event["text"]}
        elif kind in ("reset", "tool") and self._has_tokens:  # Text before a tool call is not the answer.
            self._has_tokens = False
            return {"type": "reset"}
        return None
