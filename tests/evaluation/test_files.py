import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import starters
from headrace.evaluation.case_files import BadLine, read_csv, read_json_lines
from headrace.evaluation.files import check_evaluations
from headrace.project.folder import Project


def problems(root):
    project = Project(root)
    toolbox = project.toolbox()
    return [str(each) for each in check_evaluations(root, project.check(toolbox)[0], toolbox.tools)]


def test_the_support_starter_has_a_valid_evaluation(tmp_path):
    starters.create(tmp_path, "support")
    assert list(tmp_path.glob("evals/*.yaml")) and problems(tmp_path) == []


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("threshold: 80\ncases: [{send: a}]", "1: threshold: should be less than or equal to 1"),
        ("cases: []", "1: cases:"),
        ("cases: [a question]", "1: expected names with their values"),
        ("cases:\n- name: a", '2: a case needs "send", "steps" or "simulate"'),
        (
            "cases:\n- send: a\n  expect: {contain: b}",
            '3: unknown field "expect.contain". Did you mean "contains"',
        ),
        (
            "cases:\n- send: a\n  expect: {matches: '('}",
            "3: expect.matches: this is not a regular expression",
        ),
        ("cases:\n- send: a\n  expect: {contains: ''}", "3: expect.contains"),
        ("cases:\n- send: a\n  expect: {schema: {type: text}}", "3: expect.schema: this is not a valid JSON"),
        ("cases:\n- send: a\n  expect: {avoids: agnet}", '3: there is no node "agnet". Did you mean "agent"'),
        (
            "cases:\n- send: a\n  expect: {notCalled: refnud}",
            '3: warning: the project has no tool or node "refnud"',
        ),
        ("cases:\n- steps: [{send: a, model: [b]}]", "2: an evaluation asks the real model"),
        ("cases:\n- send: a", "2: warning: nothing grades this case"),
        ("trigger: caht\ncases: [{send: a, expect: {contains: b}}]", '1: There is no trigger "caht"'),
        ("cases:\n- {conversations: {}, stubs: {refund: real}}", "2: a stored conversation is about a real"),
        ("cases: gone.csv", "1: gone.csv: there is no such file."),
        ("cases: ../cases.csv", "1: ../cases.csv: name a .csv or .jsonl file inside evals/."),
    ],
)
def test_check_names_the_line_and_the_cause(shop, project, text, told):
    shop.write(text)
    [problem] = problems(project.root)
    assert problem.startswith(f"evals/a.yaml:{told}")


@pytest.mark.parametrize(
    ("file", "text", "told"),
    [
        ("c.csv", "send,contians\na,b", 'c.csv:1: unknown column "contians". Did you mean "contains"'),
        ("c.csv", "send,contains\n\na, b, c", 'c.csv:3: "c" is under no column'),
        ("c.csv", 'send,contains\n"a\nb",c\n"d,e', "c.csv:4: this is not valid CSV"),
        ("c.csv", "send,status\na,completed\nb,done", "c.csv:3: expect.status: should be"),
        ("c.csv", "send,send.id,contains\na,1,b", 'c.csv:2: "send.id" is inside a value'),
        ("c.csv", "send.sum;contains\n40,5;a", 'c.csv:2: "40,5" under sum can be read in two ways'),
        ("c.csv", "send.sum;contains\n1.200;a", 'c.csv:2: "1.200" under sum can be read in two ways'),
        ("c.csv", "send,contains\n", "a.yaml:1: c.csv: it has no cases."),
        ("c.jsonl", '\n{"send": "a",', "c.jsonl:2: this line is not one JSON value"),
        ("c.jsonl", '\n{"send": "a", "expect": {"route": "x"}}', 'c.jsonl:2: there is no node "x"'),
    ],
)
def test_a_fault_in_a_file_of_cases_names_its_line(shop, project, file, text, told):
    (project.root / "evals").mkdir()
    (project.root / "evals" / file).write_text(text)
    shop.write(f"cases: {file}")
    [problem] = problems(project.root)
    assert problem.startswith(f"evals/{told}")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_and_json_lines_give_the_same_cases(shop, project, delimiter):
    rows = [
        ["Name", "send.message", "send.amount", "Contains", "contains", "notCalled", "#by", ""],
        ["Zoë", "42", "40.5", "1.50", "a, b; c", '["refund"]', "me", ""],
        [""] * 7,
    ]
    case = {
        "name": "Zoë",
        "send": {"message": "42", "amount": 40.5},
        "expect": {"contains": ["1.50", "a, b; c"], "notCalled": "refund"},
    }
    project.write("evals/c.jsonl", json.dumps(case))
    with (project.root / "evals/c.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    from_csv, from_json_lines = shop.write("cases: [{file: c.csv}, {file: c.jsonl}]").cases
    assert from_csv.settings == from_json_lines.settings


@given(st.text(st.characters(exclude_characters="\r")).map(lambda text: f"a{text}z"), st.sampled_from(",;\t"))
def test_any_text_survives_both_formats(text, delimiter):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, lineterminator="\n").writerows([["name", "send"], ["a", text]])
    assert list(read_csv(written.getvalue())) == [(2, {"name": "a", "send": text})]
    line = json.dumps({"send": text.encode(errors="replace").decode()}, ensure_ascii=False)
    assert list(read_json_lines(line)) == [(1, json.loads(line))]


@given(
    st.lists(st.sampled_from(["send", "expect", "contains", ".", "a", ",", ";", '"', "\n", "[", "{}", " "]))
)
def test_any_csv_is_read_or_refused_with_its_line(parts):
    text = "".join(parts)
    try:
        lines = [line for line, _ in read_csv(text)]
    except BadLine as error:
        lines = [error.line]
    assert all(1 <= line <= text.count("\n") + 1 for line in lines)
