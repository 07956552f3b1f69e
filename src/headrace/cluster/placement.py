"""Which lane a run belongs in. Runs in one lane are moved by one engine, in the order of their arrival."""

import hashlib
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from headrace.engine.trigger import AnyTrigger
from headrace.errors import HeadraceError
from headrace.flow.graph import Graph, reach
from headrace.flow.node import AnyNode
from headrace.nodes.function import Function
from headrace.nodes.simple_memory import SimpleMemory
from headrace.script.scope import Names, WithBody
from headrace.values import pack

OWNER = "owner"
"""The lane of all flows that keep anything between runs besides conversations, or that start runs by themselves."""

_RUN_ANYWHERE = frozenset(
    {
        *("trigger", "webhookTrigger", "webhookResponse", "httpRequest", "tool", "mcpTool", "browserTask"),
        *("promptNode", "aiAgent", "simpleMemory", "say", "junction", "jumpToNode", "approval"),
        *("chatModel", "openaiChatModel", "anthropicChatModel", "geminiChatModel"),
        *("set", "forEach", "runFlow", "merge", "delay", "debug", "catch", "placeholder"),
    }
)
"""A type that is not listed, such as another package's, is taken to need the owner."""
_OUTLIVES_THE_MESSAGE = re.compile(r"\b(context|flow|global|globalThis|(set|clear)(Timeout|Interval))\b")


@lru_cache(maxsize=32)
def owned_flows(graph: Graph) -> frozenset[str]:
    """Whole flows, since all triggers of a flow share its sessions, and with them all that can lead to one."""
    needy = [node for node in graph.nodes.values() if _needs_owner(node)]
    leading_there = reach(needy, lambda node: (*node.sources, *node.attached_to))
    return frozenset(node.flow.id for node in (*needy, *leading_there))


@lru_cache(maxsize=32)
def owned_waits(graph: Graph) -> list[str]:
    """The nodes at which a conversation can only go on with the owner, even if its flow no longer leads there."""
    owned = owned_flows(graph)
    return [node.id for node in graph.nodes.values() if node.waits_for_user and node.flow.id in owned]


class Placement:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def name(self, *parts: Any) -> str:
        """Keyed, because Temporal sees the names of lanes, and a session's id may be someone's address."""
        return hashlib.blake2b(pack(parts), key=self._key, digest_size=16).hexdigest()

    def of_conversation(self, graph: Graph, flow: str, id: str) -> str:
        return OWNER if flow in owned_flows(graph) else self.name(flow, id)

    def of_run(self, graph: Graph, trigger: AnyTrigger, input: Any, session: str, is_named: bool) -> str:
        """Runs that will use one history share a lane if their input tells which, so that they reach it in order."""
        id = session
        for memory in _histories(trigger)[:1]:
            if template := memory.settings.session_id:
                seen = WithBody(input) if trigger.emits_request else input
                names = {trigger.name: seen, "nodes": {trigger.name: seen}, "input": seen}
                with suppress(HeadraceError):
                    id = template.render(Names(names))
            elif not is_named:
                id = "default"
        return self.of_conversation(graph, trigger.flow.id, id)


def _needs_owner(node: AnyNode) -> bool:
    if isinstance(node, Function):
        return bool(node.settings.initialize or _OUTLIVES_THE_MESSAGE.search(node.settings.code))
    return node.type_name not in _RUN_ANYWHERE or node.supervisor is not None


@lru_cache(maxsize=1024)
def _histories(trigger: AnyTrigger) -> list[SimpleMemory]:
    ahead = reach([trigger], lambda node: node.targets)
    memories = (memory for node in ahead for memory in node.attached.get("memory", ()))
    return sorted((each for each in memories if isinstance(each, SimpleMemory)), key=lambda each: each.id)
