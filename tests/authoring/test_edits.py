"""Edits change what they must in a file, and nothing else."""

from copy import deepcopy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from headrace.authoring.edits import Edit, edit
from headrace.authoring.rewriting import rewrite
from headrace.common.errors import HeadraceError
from headrace.config.document import Document

FLOW = """\
# שלום, Zoë 🙂
nodes:
- type: webhookTrigger   # first
  name: hook

-   # the one that talks
  type: aiAgent
  name: agent
  systemPrompt: |   # keep this short
      Be brief.

      Be kind.
  prompt: '{{hook.body.text}}'
  temperature:   # not chosen yet
  tools: [a, b]

- {type: simpleMemory, name: memo,
   windowSize: 3}   # three turns
edges:
  - {source: hook, target: agent}
  - source: memo
    target: agent
    type: memory
# The end."""


def edited(*edits, text=FLOW):
    return edit(text, "main", TypeAdapter(list[Edit]).validate_python(edits))


@pytest.mark.parametrize(
    ("node", "values", "before", "after"),
    [
        ("hook", {"path": "no"}, "  name: hook\n", '  name: hook\n  path: "no"\n'),
        ("agent", {"systemPrompt": "Be brief.\n\nBe fair.\n"}, "Be kind.", "Be fair."),
        ("agent", {"prompt": "It's {{x}}"}, "'{{hook.body.text}}'", "'It''s {{x}}'"),
        ("agent", {"temperature": 0.5}, "temperature:", "temperature: 0.5"),
        ("agent", {"tools": ["b", "c, d"]}, "[a, b]", '[b, "c, d"]'),
        ("agent", {"prompt": None}, "  prompt: '{{hook.body.text}}'\n", ""),
        ("memo", {"windowSize": 9007199254740993123}, "windowSize: 3", "windowSize: 9007199254740993123"),
        ("memo", {"sessionId": "{{hook.id}}"}, "3}", '3, sessionId: "{{hook.id}}"}'),
    ],
)
def test_one_field_changes_only_its_own_text(node, values, before, after):
    assert edited({"op": "set", "node": node, "values": values}) == FLOW.replace(before, after) + "\n"


def test_removing_a_node_takes_its_edges_and_leaves_other_comments():
    text = edited({"op": "remove", "nodes": ["hook"]})
    assert (
        text
        == FLOW.replace("- type: webhookTrigger   # first\n  name: hook\n\n", "").replace(
            "  - {source: hook, target: agent}\n", ""
        )
        + "\n"
    )


@pytest.mark.parametrize(
    ("to", "before", "after"),
    [
        ("b", "a {{a.x}} {{ nodes.a.y + nodes['a'].z }}", "a {{b.x}} {{ nodes.b.y + nodes.b.z }}"),
        ("b", "{{ input.a + 'a.x' + ab.x + {a: a}.a }}", "{{ input.a + 'a.x' + ab.x + {a: b}.a }}"),
        ("b c", "{{a.x ?? a.y}}", "{{nodes['b c'].x ?? nodes['b c'].y}}"),
        ("b", "{{both.a.x}}", "{{both.b.x}}"),
        ("b", "{{ `a cat ${a.x}` + /a/.test(a) }}", "{{ `a cat ${b.x}` + /a/.test(b) }}"),
        ("b", "{{ [{x: {y: 1}}, ...a] }} a {{a}}", "{{ [{x: {y: 1}}, ...b] }} a {{b}}"),
        ("b", "{{ {x: [1, a, 2], a} }}", "{{ {x: [1, b, 2], a: b} }}"),
        ("Date", "{{ a.x + 1 }}", "{{ nodes.Date.x + 1 }}"),
    ],
)
def test_a_rename_follows_references_and_leaves_text_alone(to, before, after):
    def flow(name, text):
        nodes = [
            {"type": "junction", "name": name},
            {"type": "say", "name": "s", "text": text},
            {"type": "merge", "name": "both"},
            {"type": "jumpToNode", "name": "j", "targetNodeId": f"main/{name}"},
        ]
        return {"nodes": nodes, "edges": [{"source": name, "target": "s"}], "layout": {name: [1, 2]}}

    text = edited({"op": "rename", "node": "a", "to": to}, text=yaml.safe_dump(flow("a", before)))
    assert Document("", text).data == flow(to, after)


def test_a_rename_knows_scripts_from_text_by_the_nodes_type():
    text = """\
nodes:
  - {type: function, name: function, code: "return '{{function}}'"}
  - {type: set, name: s, values: {when: a function call, condition: function}}
  - {type: deadband, name: d, reset: "nodes.function.x.some(function (x) { return x })"}
  - {type: tool, name: t, approval: {when: "nodes['function'].x"}}
"""
    assert edited({"op": "rename", "node": "function", "to": "f"}, text=text) == (
        text.replace("name: function", "name: f")
        .replace("nodes.function", "nodes.f")
        .replace("nodes['function']", "nodes.f")
    )


def test_a_rename_does_not_capture_a_jump_to_another_flow():
    text = "nodes: [{type: junction, name: a}, {type: jumpToNode, name: j, targetNodeId: b}]"
    with pytest.raises(HeadraceError, match="would then lead here"):
        edited({"op": "rename", "node": "a", "to": "b"}, text=text)


def test_a_number_keeps_its_spelling_when_its_neighbour_changes():
    text = "nodes: [{type: set, name: s, values: {gain: 1.0, steps: [2.0, 3], on: 1}}]\n"
    change = {"op": "set", "node": "s", "values": {"values": {"gain": 1, "steps": [2, 4], "on": True}}}
    assert edited(change, text=text) == text.replace("3]", "4]").replace("on: 1", "on: true")


def test_nodes_that_are_not_written_as_a_list_are_not_replaced():
    with pytest.raises(HeadraceError, match="YAML view"):
        edited({"op": "add", "yaml": "nodes: [{type: say, name: b}]"}, text="nodes: {a: {type: say}}")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"op": "connect", "source": "memo", "target": "hook"}, "has no output"),
        ({"op": "connect", "source": "agent", "target": "memo"}, "takes no input"),
        ({"op": "connect", "source": "memo", "target": "agent", "type": "memory"}, "attached already"),
        ({"op": "connect", "source": "hook", "target": "agent"}, "already leads to"),
        ({"op": "rename", "node": "hook", "to": "agent"}, "is taken"),
        ({"op": "rename", "node": "hook", "to": "input"}, "is taken"),
        ({"op": "add", "yaml": "just some words"}, "not a list of"),
        ({"op": "add", "yaml": "nodes: [{type: say, name: s, text: {{input}}}]"}, "must be in quotes"),
    ],
)
def test_a_wrong_edit_is_refused_with_the_reason(change, reason):
    with pytest.raises(HeadraceError, match=reason):
        edited(change)


def test_an_edit_that_would_reach_other_nodes_through_an_anchor_is_refused():
    text = "nodes:\n  - {type: say, name: a, text: &shared Hi}\n  - {type: say, name: b, text: *shared}\n"
    assert "text: Bye}" in edited({"op": "set", "node": "b", "values": {"text": "Bye"}}, text=text)
    with pytest.raises(HeadraceError, match="YAML view"):
        edited({"op": "set", "node": "a", "values": {"text": "Bye"}}, text=text)


TEXTS = st.text(max_size=12) | st.text("ab :#-{}[],'\"\n?|1", max_size=10)
KEYS = st.sampled_from(["a", "b", "c", "on", "x y", "1", "é:"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)
FILES = st.dictionaries(KEYS, VALUES, min_size=1, max_size=4)


def change_somewhere(data, value):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 0:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    match data.draw(st.sampled_from(["change", "remove", "add"])):
        case "change":
            value[key] = change_somewhere(data, value[key])
        case "remove":
            del value[key]
        case _ if isinstance(value, list):
            value.insert(key, data.draw(VALUES))
        case _:
            value[data.draw(KEYS)] = data.draw(VALUES)
    return value


@pytest.mark.slow
@given(FILES, st.sampled_from([True, False, None]), st.data())
def test_any_change_to_any_layout_reads_back_and_keeps_the_comments_around_it(old, brackets, data):
    text = f"# above\n{yaml.safe_dump({'top': old}, default_flow_style=brackets, width=30)}# below\n"
    for _ in range(3):
        before = Document("", text).data
        after = {"top": change_somewhere(data, change_somewhere(data, deepcopy(before["top"])))}
        text = rewrite(text, before, after)
        assert Document("", text).data == after
        assert text.startswith("# above\n") and text.endswith("# below\n")
