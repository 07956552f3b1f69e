"""Which lane a run belongs in. Runs in one lane are moved by one engine, in the order of their arrival."""

import hashlib
from functools import lru_cache
from typing import Any

from headrace.engine.run import Run
from headrace.engine.store import ConversationKey
from headrace.flow.graph import Graph, reach
from headrace.values import pack

OWNER = "owner"
"""The lane of all flows that keep anything between runs besides conversations, or that start runs by themselves."""


@lru_cache(maxsize=32)
def owned_flows(graph: Graph) -> frozenset[str]:
    """By identity. All triggers of a flow share its sessions, so whole flows go, and all that can lead to one."""
    needy = [node for node in graph.nodes.values() if node.needs_singleton]
    needy += [other for node in needy for other in node.colocated]
    leading_there = reach(needy, lambda node: (*node.sources, *node.attached_to))
    return frozenset(node.flow.identity for node in (*needy, *leading_there))


@lru_cache(maxsize=32)
def owned_waits(graph: Graph) -> list[str]:
    """The nodes at which a conversation can only go on with the owner, even if its flow no longer leads there."""
    owned = owned_flows(graph)
    return [
        node.identity for node in graph.nodes.values() if node.waits_for_user and node.flow.identity in owned
    ]


class Placement:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def name(self, *parts: Any) -> str:
        """Keyed, because Temporal sees the names of lanes, and a session's id may be someone's address."""
        return hashlib.blake2b(pack(parts), key=self._key, digest_size=16).hexdigest()

    def conversation_name(self, key: ConversationKey) -> str:
        """The same for a session and a history that have one id."""
        return self.name(key.flow, key.id, *([key.customer] if key.customer != key.id else []))

    def of_conversation(self, graph: Graph, key: ConversationKey) -> str:
        return OWNER if key.flow in owned_flows(graph) else self.conversation_name(key)

    def of_run(self, run: Run) -> str:
        """Runs that will use one history share a lane if their input tells which, so that they reach it in order."""
        key = run.session.key
        if run.history:
            key = ConversationKey(run.verified_customer or run.history, key.flow, "history", run.history)
        return self.of_conversation(run.graph, key)
