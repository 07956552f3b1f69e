"""Chooses a run's partition. One engine advances all runs in a partition, in the order of their arrival."""

import hashlib
from functools import lru_cache
from typing import Any

from headrace.common.values import pack
from headrace.engine.backend import Backend
from headrace.engine.run import Run
from headrace.flow.graph import Graph, reach
from headrace.store.rows import ConversationKey

SINGLETON = "owner"
"""The partition of flows that keep state between runs, other than conversations, or start runs by themselves."""


@lru_cache(maxsize=32)
def singleton_flows(graph: Graph) -> frozenset[str]:
    """The identities of the flows that must run in the singleton partition.

    All triggers of a flow share its sessions, so a flow is placed as a whole. So is every flow that can lead
    to it.
    """
    stateful = [node for node in graph.nodes.values() if node.needs_singleton]
    stateful += [other for node in stateful for other in node.colocated]
    leading_there = reach(stateful, lambda node: (*node.sources, *node.attached_to))
    return frozenset(node.flow.identity for node in (*stateful, *leading_there))


def needs_singleton(backend: Backend) -> bool:
    """Whether the singleton partition must keep running. It also holds the outbox, and listens on channels."""
    return bool(singleton_flows(backend.graph) or backend.settings.channels)


@lru_cache(maxsize=32)
def singleton_waits(graph: Graph) -> list[str]:
    """Nodes at which a waiting conversation must continue in the singleton partition, whatever its own flow is."""
    flows = singleton_flows(graph)
    return [
        node.identity for node in graph.nodes.values() if node.waits_for_user and node.flow.identity in flows
    ]


class Placement:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def name(self, *parts: Any) -> str:
        """A keyed hash, because Temporal sees the names of partitions, and a session's id may be personal data."""
        return hashlib.blake2b(pack(parts), key=self._key, digest_size=16).hexdigest()

    def conversation_name(self, key: ConversationKey) -> str:
        """The name of a conversation. A session and a history with the same id get the same name."""
        return self.name(key.flow, key.id, *([key.customer] if key.customer != key.id else []))

    def of_conversation(self, graph: Graph, key: ConversationKey) -> str:
        return SINGLETON if key.flow in singleton_flows(graph) else self.conversation_name(key)

    def of_run(self, run: Run) -> str:
        """Runs whose input names the same history share a partition, so that they reach it in order."""
        key = run.session.key
        if run.history:
            key = ConversationKey(run.verified_customer or run.history, key.flow, "history", run.history)
        return self.of_conversation(run.graph, key)
