"""What a local model is asked, and which of its answers count. test_local.py asks a real one."""

import json

import pytest

from headrace.llm.providers.local_decisions import decide, is_looping, json_grammar, options_in

ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
LOOK_UP = {"name": "go_to_look-up", "description": "They give a number.", "parameters": ORDER}
SAID = [{"role": "assistant", "content": "Is it A-1001?"}, {"role": "user", "content": "No, B-77."}]


def test_routes_and_forced_tools_need_a_decision_and_other_tools_do_not():
    pay = {"function": {"name": "pay"}}
    assert options_in({"tools": [pay]}) == []
    assert options_in({"tools": [pay], "tool_choice": "required"}) == [{"name": "pay"}]
    assert options_in({"tools": [pay, {"function": LOOK_UP}]}) == [LOOK_UP, {"name": "none"}]


@pytest.mark.parametrize(
    ("written", "is_called"),
    [
        ('{"id":"B-77"}', True),
        ('{"id":"A-1001"}', False),
        ('{"id":"B-7"}', False),
        ('{"id":""}', False),
        ('{"id', False),
    ],
)
def test_arguments_that_the_user_did_not_give_make_no_call(written, is_called):
    assert bool(decide(lambda *_: written, SAID, [LOOK_UP])) == is_called


def test_a_node_named_other_is_not_taken_for_no_route():
    options = [{"name": "go_to_other", "description": "Hm."}, {"name": "none"}]
    assert decide(lambda *_: " go_to_other", SAID, options) == ("go_to_other", {})


def test_the_nearest_example_comes_just_before_the_message():
    asked = []
    options = [
        {"name": "go_to_far", "description": "Far.\nExample: f1"},
        {"name": "go_to_near", "description": "Near.\nExample: n1\nExample: n2"},
    ]
    assert decide(lambda prompt, _: asked.append(prompt) or " near", SAID, options) == ("go_to_near", {})
    assert asked[0].endswith(
        "Message: f1\nLabel: far\n\nMessage: n1\nLabel: near\n\nMessage: No, B-77.\nLabel:"
    )


def test_an_object_takes_no_further_fields_unless_its_schema_allows_them():
    schema = {"properties": {"orders": {"items": ORDER}, "tags": {"type": "object"}}}
    held = json.loads(json_grammar(schema).partition("%json")[2])
    assert (
        held["additionalProperties"] is held["properties"]["orders"]["items"]["additionalProperties"] is False
    )
    assert held["properties"]["tags"] == {"type": "object"}


def test_a_reply_that_goes_round_in_circles_is_noticed():
    lines = "- Helping you find product information\n- Assisting with pricing and availability\n"
    assert [is_looping(f"I can help:\n{lines * times}") for times in (0, 1, 2, 3)] == [False] * 3 + [True]
