"""A missing reading is never taken for 0."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common.errors import HeadraceError
from headrace.script.conditions import CautiousCondition, Condition
from headrace.script.javascript import new_context
from headrace.script.missing_values import guarded
from headrace.script.scope import Names
from headrace.script.templates import Template

GAPS = [{}, {"t": None}, {"t": math.nan}, {"t": ""}, {"t": " \r\n"}, {"t": []}, {"t": b""}]
TRUE_OF_ZERO = [
    "input.t < 18",
    "18 > input.t",
    "input.t >= 0 && input.t <= 0",
    "input?.t /* cold */ < 18 // in °C",
    "input['t'] * 1.8 + 32 < 64",
    "input.t + 1 < 18",
    "input.t - input.limit < 0",
    "-input.t > -18",
    "Number(input.t) === 0",
    "Math.abs(input.t) < 1",
    "Math.min(...[input.t, 30]) < 18",
    "input.t == 0",
    "(input.t & 4) === 0",
    "new Date(input.t) < new Date('2030-01-01')",
    "[input.t].some((each) => each < 18)",
    "({input: {t}}) => { const limit = 18; return t < limit; }",
    "`${input.t < 18}` === 'true'",
]


def holds(kind, source, **input):
    return kind(source).is_true(Names({"input": {"limit": 18} | input}))


@pytest.mark.parametrize("source", TRUE_OF_ZERO)
def test_a_comparison_holds_for_zero_and_not_for_a_missing_reading(source):
    assert holds(Condition, source, t=0)
    assert [gap for gap in GAPS if holds(Condition, source, **gap)] == []


@pytest.mark.parametrize(
    "source",
    [
        "input.t == null",
        "input.t === null",
        "input.t !== undefined",
        "!input.t",
        "(input.t ?? 0) < 18",
        "!(input.t >= 18)",
        "!(input.t <= 100)",
        "!(input.t + input.limit <= 100)",
        "input.t == null || input.t > 100",
        "isNaN(input.t)",
        "'t < ' + input.t === 't < null'",
    ],
)
def test_a_condition_can_ask_for_a_missing_reading(source):
    assert holds(Condition, source, t=None)


@pytest.mark.parametrize(
    "source", ["input.t > 100", "input?.t > 100", "input.t * 2 > 100", "!(input.t < 100)"]
)
def test_approval_is_asked_for_an_amount_that_cannot_be_compared(source):
    assert all(holds(CautiousCondition, source, **gap) for gap in [*GAPS, {"t": "1,000"}])
    assert not holds(CautiousCondition, source, t="5")


@pytest.mark.parametrize("source", ["(input.t ?? 0) > 100", "input.t != null && input.t > 100"])
def test_approval_is_not_asked_if_the_condition_allows_for_null(source):
    assert not holds(CautiousCondition, source, t=None)


def test_a_template_neither_compares_nor_calculates_with_null():
    scope = Names({"input": {"t": None, "prefix": "", "n": 5}})
    assert Template("{{input.t < 18 ? 'on' : 'off'}}").render(scope) == "off"
    assert Template("{{input.prefix + input.n}}").render(scope) == "5"
    with pytest.raises(HeadraceError, match="has no value"):
        Template("{{input.t * 1.8 + 32}}").render(scope)


OPERATORS = st.sampled_from(
    ["<", "<=", ">", ">=", "==", "!=", "===", "+", "-", "*", "/", "%", "&", "|", "^", ">>", "&&", "||"]
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "s", "2", "0.5", "'é<1'", "true", "/<-/.test(s)", "[a, b].length"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, OPERATORS, inner),
        st.builds(str.format, st.sampled_from(["({})", "- {}", "!{}", "Math.abs({})", "`x${{{}}}`"]), inner),
        st.builds("({} ? {} /* < */ : {})".format, inner, inner, inner),
    ),
    max_leaves=8,
).filter(lambda source: not {"&", "^", ">>"} & {*source.split()} or not {*source} & {*"s/%'`"})
CONTEXT = new_context()
CONTEXT.eval("const a = 3, b = -7, s = 'text'")


@given(EXPRESSIONS)
def test_an_expression_over_values_that_are_there_keeps_its_meaning(source):
    assert CONTEXT.eval(f"Object.is(({source}), ({guarded(source)}\n))")


def test_a_long_chain_of_tests_compiles():
    assert holds(Condition, " || ".join(f"input.t < {-n}" for n in range(1500)), t=-1)
