import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from headrace import starters
from headrace.config.document import Document
from headrace.flow.graph import Graph
from headrace.flow.json_schema import flow_schema
from headrace.project.catalog import CATALOG

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(max_codepoint=0xD7FF)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc"), inner, max_size=3),
    max_leaves=10,
)


def problems(text):
    return [str(problem) for problem in Document("f.yaml", text).problems]


def test_yaml_is_read_as_1_2():
    text = (
        "a: OFF\nb: no\nc: 12:30\non: 2024-01-01\nd: [1_000, 0x1f, 1e3, ~, True, '7']\ne: {q: Who?, m: a:b}"
    )
    assert Document("f.yaml", text).data == {
        "a": "OFF",
        "b": "no",
        "c": "12:30",
        "on": "2024-01-01",
        "d": ["1_000", 31, 1000.0, None, True, "7"],
        "e": {"q": "Who?", "m": "a:b"},
    }


def test_anchors_and_merges():
    assert Document("f.yaml", "a: &x {n: 1, m: 2}\nb: {<<: *x, m: 3}").data["b"] == {"n": 1, "m": 3}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("a: 1\nb: 2\na: 3", 'f.yaml:3: "a" is already set on line 1'),
        ("a: 1\ntext: {memory.name}", "f.yaml:2: Text that starts with { must be in quotes"),
        ("a: 1\ntext: {{input.name}}", "f.yaml:2: Text that starts with { must be in quotes"),
        ("a: 1\ntext: {memory.name} is here", "must be in quotes"),
        ("a:\n\tb: 1", "not tabs"),
        ("a: Note: this", 'holds ": " in quotes'),
        ("a: 1\ncondition: !input.done", 'f.yaml:2: "!input.done" reads as a YAML tag'),
        ("a: 1\n---\nb: 2", "f.yaml:2: a file holds one document"),
        ("a: 1\nb: \x00", "f.yaml:2: this is not valid YAML"),
        ("[" * 150 + "]" * 150, "nested more than 100"),
        ("[" * 50_000, "nest"),
        ("".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9 if n else 'x'}]\n" for n in range(12)), "aliases make"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_names_the_line_and_the_fix(text, told):
    assert told in problems(text)[0]


@given(JSON)
def test_json_is_yaml(value):
    assert Document("f.yaml", json.dumps({"v": value})).data == {"v": value}


@given(st.text("{}[]:,-&*!?|>'\"#\n a1", max_size=40))
def test_any_text_gives_a_graph_or_problems(text):
    graph = Graph({"flows/f.yaml": text}, CATALOG)
    assert all(problem.line >= 1 for problem in graph.problems)


@given(st.sampled_from(sorted(CATALOG)), st.data())
def test_any_settings_give_a_node_or_problems(type_name, data):
    fields = [field.alias for field in CATALOG[type_name].settings_model.model_fields.values()]
    written = data.draw(st.dictionaries(st.sampled_from(fields), JSON, max_size=3)) | {
        "type": type_name,
        "name": "n",
    }
    graph = Graph({"flows/f.yaml": json.dumps({"nodes": [written]})}, CATALOG)
    assert graph.nodes or graph.problems


async def test_a_file_as_people_save_it_runs_like_a_clean_one(project):
    text = """
nodes:
  - {type: webhookTrigger, name: התחלה, path: /café/, method: post, responseMode: Wait}
  - {type: delay, name: pause, duration: "0"}
  - {type: webhookResponse, name: réponse, statusCode: "201", body: "Ça va, {{התחלה.body.name}}"}
edges: [{source: התחלה, target: pause}, {source: pause, target: réponse, type: StepForward}]
"""
    project.flow("")
    (project.root / "flows/main.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    await project.open()
    response = await project.http.post("/webhook/café", json={"name": "Zoë"})
    assert (response.status_code, response.text) == (201, "Ça va, Zoë")


def test_a_file_in_another_encoding_is_named(project):
    project.flow("")
    (project.root / "flows/main.yaml").write_bytes("name: café".encode("cp1252"))
    assert project.problems() == ["flows/main.yaml:1: the file is not UTF-8 text. Save it as UTF-8."]


def test_the_schema_accepts_the_starters_and_refuses_a_misspelling():
    validator = Draft202012Validator(flow_schema(CATALOG))
    for starter in starters.names():
        for name, path in starters.files_of(starter).items():
            if name.parts[0] == "flows":
                validator.validate(Document(str(name), path.read_text("utf-8")).data)
    assert not validator.is_valid({"nodes": [{"type": "say", "name": "a", "txet": "Hi"}]})
