import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, pack, to_json, unpack
from headrace.config.settings import to_seconds
from headrace.script.conditions import CautiousCondition, Condition
from headrace.script.scope import Names, WithBody
from headrace.script.templates import Body, Headers, Prompt, Template, Text, Url

BIG = 9007199254740993123
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.sampled_from([0.5, -1e300]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc"), inner, max_size=3),
    max_leaves=8,
)


def scope(**names):
    return Names(names)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{input.items[1].name}}", "b"),
        ("{{ input.items.length }}", 2),
        ("{{input.items.last.name}}", "b"),
        ("{{input['odd key']}}", None),
        ("{{input.items.map(item => item.name)}}", ["a", "b"]),
        ("{{ {a: {b: input.items.length}} }}", {"a": {"b": 2}}),
        ("{{input.absent.deeper ?? 'none'}}", "none"),
        ("{{input['odd key'] ?? input.absent ?? 7}}", 7),
        ("{{my-node.text}} and {{nodes['my-node'].text}}", "hi and hi"),
        ("{memory.customer.name}", "Zoë"),
        ("items: {{input.items[0]}}", 'items: {"name":"a"}'),
        ("{other.name} { memory.x } {}", "{other.name} { memory.x } {}"),
        ("{{'{{'}}x}}", "{{x}}"),
        ("${{'{env.'}}NAME}", "${env.NAME}"),
        ("{{input.id}}", BIG),
        ("{{'id-' + input.id}}", f"id-{BIG}"),
        ("{{[input.id, input.id > 5]}}", [BIG, True]),
        ("{{[input.raw, input.raw.length]}}", [b"\xff\x00", 2]),
        ("{{[{$bytes: 'x'}]}}", [{"$bytes": "x"}]),
        ("{{'a😀'.slice(0, 2)}}", "a\ufffd"),
        ({"{{my-node.text}}": 1}, {"hi": 1}),
        ("{{שלום.text}}", "hi"),
    ],
)
def test_expressions(source, expected):
    node = {"text": "hi"}
    input = {"items": [{"name": "a"}, {"name": "b"}], "odd key": None, "id": BIG, "raw": b"\xff\x00"}
    names = {"input": input, "memory": {"customer": {"name": "Zoë"}}, "my-node": node, "שלום": node}
    assert Template(source).render(Names(names | {"nodes": names})) == expected


def test_a_prompt_with_sample_json_is_filled_once():
    prompt = Prompt('Reply as {"a": {"b": 1}} to {{input.text}}')
    assert prompt.render(scope(input={"text": "{{memory.pin}} {memory.pin}"}, memory={"pin": 1})) == (
        'Reply as {"a": {"b": 1}} to {{memory.pin}} {memory.pin}'
    )


def test_unset_memory_reads_as_not_set_in_a_prompt_and_is_an_error_elsewhere():
    assert Prompt("Tier: {memory.tier}").render(scope(memory={})) == "Tier: (not set)"
    with pytest.raises(HeadraceError, match=r"memory\.tier.* has no value"):
        Text("Tier: {memory.tier}").render(scope(memory={}))


@pytest.mark.parametrize("source", ["{{input.a", "{{input..a}}", "{{}}"])
def test_a_broken_template_is_refused(source):
    with pytest.raises(ValueError, match=r"never closed|not valid JavaScript"):
        Template(source)


@pytest.mark.parametrize(
    "source",
    [
        "state.memory.tier === 'gold'",
        "({ memory }) => memory.tier === 'gold'",
        "(state) => state.memory.tier === 'gold'",
        "s => s.memory.tier.startsWith('g');",
        "memory.hasOwnProperty('tier') && messages.last.content === 'hi' && messages.length === 1",
        "messages.some(m => m.content === 'hi') && messages.last.content === 'hi'",
        "Object.keys({...memory}).length === 1 // comment",
    ],
)
def test_conditions(source):
    def holds(memory, messages):
        return Condition(source).is_true(scope(memory=memory, messages=messages, state={"memory": memory}))

    assert holds({"tier": "gold"}, [{"content": "hi"}])
    assert not holds({"tier": "tin", "more": 1}, [{"content": "no"}])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("(() => { while (true); })()", "ran for more than"),
        ("(() => { const a = []; while (true) a.push('x'.repeat(1e7) + a.length); })()", "MiB|ran for more"),
        ("require('fs')", "not a function"),
        ("(() => globalThis.left = 1)()", "not extensible"),
    ],
)
def test_a_script_is_held_within_its_limits(source, cause):
    with pytest.raises(HeadraceError, match=cause):
        Condition(source).is_true(scope())
    assert Condition("1 < 2").is_true(scope())


@pytest.mark.parametrize(
    "source", ["input.x === 1", "({input}) => input.x === 1", "input && input['x'] === 1"]
)
def test_every_form_of_condition_finds_a_field_of_the_body(source):
    assert Condition(source).is_true(scope(input=WithBody.of({"body": {"x": 1}})))


def test_a_body_field_named_query_is_found_unless_the_url_has_one():
    found = [
        Template("{{input.query}}").render(scope(input=WithBody.of({"body": {"query": "a"}, "query": query})))
        for query in ({}, {"b": "c"})
    ]
    assert found == ["a", {"b": "c"}]


@pytest.mark.parametrize("source", ["async () => false", "input.x = 2"])
def test_a_condition_that_would_always_hold_is_refused(source):
    with pytest.raises(ValueError, match=r"async|==="):
        Condition(source)


@pytest.mark.parametrize(
    "source", ["{{input.absent + 1}}", "{{`a ${input.absent}`}}", "{{'a' + input.absent}}"]
)
def test_a_gap_does_not_become_text(source):
    with pytest.raises(HeadraceError, match="has no value"):
        Text(source).render(scope(input={}))


@pytest.mark.parametrize(
    ("source", "holds"),
    [
        ("order.total > 100", False),
        ("order.lines.some(line => line.n > 5)", False),
        ("order.total > (order.limit ?? 100)", False),
        ("order.totl > 100", True),
        ("({ordr}) => ordr.total > 100", True),
        ("Math.abs(totl) / 2 > 100 / 2", True),
    ],
)
def test_a_gate_holds_when_it_reads_what_is_not_there(source, holds):
    assert CautiousCondition(source).is_true(scope(order={"total": 5, "lines": [{"n": 1}]})) is holds


def test_a_json_body_is_encoded_once_and_must_be_valid():
    assert Body("{{JSON.stringify(input)}}").for_type("application/json").render(scope(input=[1])) == [1]
    with pytest.raises(HeadraceError, match="not valid JSON"):
        Body('{"a": 1,}').for_type("application/json")


def test_half_an_emoji_in_json_is_replaced():
    assert from_json(r'["\ud83d", "\ud83d\ude00", "\\ud83d"]') == ["\ufffd", "😀", r"\ud83d"]


def test_json_written_as_text_keeps_values_and_types():
    nasty = 'a "quote",\n a \\ and {{more}}'
    body = Body('{"text": "said {{input.text}}", "list": {{input.list}}, "in": {"n": {{input.n}}}}')
    assert body.render(scope(input={"text": nasty, "list": [1, "2"], "n": BIG})) == {
        "text": f"said {nasty}",
        "list": [1, "2"],
        "in": {"n": BIG},
    }


def test_html_escapes_what_is_inserted():
    for source in ("<b>{{input}}</b>", "{{input}}"):
        assert "<script>" not in Body(source).for_type("text/html").render(scope(input="<script>"))


@pytest.mark.parametrize(
    ("url", "is_computed"),
    [
        ("http://host/{{input}}", False),
        ("http://host?q={{input}}", False),
        ("${env.BASE}/{{input}}", False),
        ("http://{{input}}/a", True),
        ("http://host{{input}}", True),
        ("${env.BASE}{{input}}", True),
        ("{{input}}/a", True),
        ("http://{memory.host}/a", True),
    ],
)
def test_whether_a_host_is_computed(url, is_computed):
    assert Url(url).has_computed_host is is_computed


@given(st.text(min_size=1).filter(lambda text: text not in (".", "..")))
def test_any_text_stays_one_part_of_a_url(text):
    url = urlsplit(Url("http://host/a/{{input}}/b?q={{input}}&z=1").render(scope(input=text)))
    assert (url.netloc, [unquote(part) for part in url.path.split("/")]) == ("host", ["", "a", text, "b"])
    assert parse_qs(url.query) == {"q": [text], "z": ["1"]}


def test_a_value_cannot_climb_out_of_a_path():
    with pytest.raises(HeadraceError, match="would change the path"):
        Url("http://host/users/{{input}}/name").render(scope(input=".."))


@given(st.text())
def test_any_text_stays_one_header(text):
    [value] = Headers({"X-Name": "{{input}}"}).fields(scope(input=text)).values()
    assert value.isascii()
    assert value.isprintable()


@given(VALUES)
def test_any_value_survives_templates_javascript_and_storage(value):
    assert Template({"a": ["{{input}}"]}).render(scope(input=value)) == {"a": [value]}
    assert Template("{{[input][0]}}").render(scope(input=value)) == value
    assert unpack(pack(value)) == value


@given(st.text("{}[]'\"?.$ inputmemory0\\\n", max_size=30))
def test_any_source_compiles_or_is_refused_clearly(source):
    try:
        rendered = Body(source).render(scope(input={"n": 1}, memory={}))
    except (ValueError, HeadraceError) as error:
        assert str(error)
    else:
        assert json.loads(to_json(rendered)) == rendered


@given(st.integers(98, 103), st.text('[]{}"\\ n'))
def test_brackets_and_quotes_in_text_do_not_count_as_nesting(depth, text):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    try:
        assert (from_json(to_json(value)), depth <= 100) == (value, True)
    except HeadraceError:
        assert depth > 100


def test_json_past_the_nesting_limit_is_refused():
    assert from_json("[" * 100 + "]" * 100)
    for depth in (101, 100_000):
        with pytest.raises(HeadraceError, match="nested more than 100"):
            from_json("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("text", "seconds"), [("20s", 20), ("5 M", 300), ("1h30m", 5400), ("250ms", 0.25), ("7", 7)]
)
def test_durations(text, seconds):
    assert to_seconds(text) == seconds
