"""Which edges likeness may not choose."""

import pytest

from headrace.flow.graph import Graph
from headrace.intents.consequences import action_after
from headrace.project.catalog import CATALOG

PAY = "{type: httpRequest, name: pay, method: POST, url: 'https://shop.example'}"
OTHER_FLOW = f"""
nodes: [{{type: trigger, name: refund}}, {PAY.replace("name: pay", "name: pay-there")}]
edges: [{{source: refund, target: pay-there}}]
"""
SAY = "{type: say, name: next, text: Hm}"
WAIT = "{type: say, name: next, text: Hm, humanInTheLoop: true}"
REMEMBER = "{type: set, name: next, memory: {wish: refund}}"
BACK = "{source: next, target: route}"
BUTTON = "{source: route, target: pay, condition: \"input.message === 'Pay next'\"}"
ON_INTENT = "{source: route, target: pay, condition: \"input.intent === 'refund'\"}"


def action(node, *edges, more="", route="type: junction", is_in_branch=False, has_global_tools=False):
    flow = f"""
        nodes: [{{type: trigger, name: start}}, {{{route}, name: route}}, {PAY}, {node}, {more}]
        edges:
          [{{source: start, target: route}}, {{source: route, target: next, prompt: P, examples: [E]}},
           {", ".join(edges)}]
    """.replace(", ]", "]")
    graph = Graph({"flows/main.yaml": flow, "flows/other.yaml": OTHER_FLOW}, CATALOG)
    assert graph.problems == []
    source = graph.nodes["main/route"]
    edge = source.routes["main"].prompted[0][1]
    found = action_after(source, edge, is_in_branch=is_in_branch, has_global_tools=has_global_tools)
    return found and found.name


@pytest.mark.parametrize(
    ("node", "edges", "found"),
    [
        (SAY, ["{source: next, target: pay}"], "pay"),
        (SAY, ["{source: next, target: pay, port: error}"], "pay"),
        (WAIT, ["{source: next, target: pay, condition: input.message}"], "pay"),
        (WAIT, ["{source: next, target: pay, prompt: They give a number.}"], "pay"),
        ("{type: delay, name: next, duration: 1d}", ["{source: next, target: pay}"], "pay"),
        ("{type: jumpToNode, name: next, targetNodeId: refund}", [], "pay-there"),
        ("{type: runFlow, name: next, flow: other}", [], "pay-there"),
        ("{type: promptNode, name: next}", ["{source: pay, target: next, type: tool}"], "pay"),
        ("{type: promptNode, name: next, tools: [pay]}", [], "next"),
        ("{type: handover, name: next}", [], "next"),
        ("{type: sendMessage, name: next, text: Hm}", [], "next"),
        # What the way leaves behind may decide a later turn.
        (REMEMBER, ["{source: route, target: pay, condition: memory.wish}"], "pay"),
        (WAIT, [BACK, "{source: route, target: pay, condition: next.response}"], "pay"),
        (SAY, ["{source: route, target: pay, condition: \"messages.at(-2).content === 'Hm'\"}"], "pay"),
        # It comes back with an input that a condition of the same node reads.
        ("{type: set, name: next, values: {intent: refund}}", [BACK, ON_INTENT], "pay"),
        ("{type: set, name: next, values: {message: Pay next}}", [BACK, BUTTON], "pay"),
        (WAIT, [BACK, "{source: route, target: pay, condition: lastNodeResult.response}"], "pay"),
        # The action is another choice of the same node.
        (SAY, [BUTTON], None),
        (WAIT, [BACK, BUTTON], None),
        (WAIT, [BACK, "{source: route, target: pay, prompt: They want a refund.}"], None),
        ("{type: promptNode, name: next}", [BUTTON], None),
        ("{type: set, name: next, values: {intent: hours}}", [BUTTON], None),
    ],
)
def test_what_an_edge_can_lead_to(node, edges, found):
    assert action(node, *edges) == found


def test_a_search_is_no_action_but_a_global_tool_may_be_one():
    search = "{type: searchKnowledge, name: find, collection: help}"
    arguments = "{type: promptNode, name: next}", "{source: find, target: next, type: tool}"
    assert action(*arguments, more=search) is None
    assert action(*arguments, more=search, has_global_tools=True) == "next"


@pytest.mark.parametrize(
    ("route", "edge", "found"),
    [
        ("type: promptNode, tools: [pay]", "{source: route, target: pay, prompt: P}", "route"),
        ("type: promptNode", "{source: pay, target: route, type: tool}", "pay"),
        ("type: promptNode", "{source: route, target: pay, port: error}", "pay"),
        (
            "type: set, memory: {wish: '{{input}}'}",
            "{source: route, target: pay, condition: memory.wish}",
            "pay",
        ),
        ("type: promptNode, humanInTheLoop: true", BUTTON, None),
    ],
)
def test_a_way_back_runs_the_choosing_node_again(route, edge, found):
    assert action(SAY, BACK, edge, route=route) == found


def test_the_caller_of_a_branch_may_act_on_its_result():
    assert action(SAY, BUTTON, is_in_branch=True) == "pay"
