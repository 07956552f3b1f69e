import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.knowledge.citations import check

GIVEN = [
    {
        "source": "policy/returns.md",
        "title": "Returns",
        "page": None,
        "text": "Returns are free within 30 days.",
    },
    {"source": "manual [v2].pdf", "title": "Manual", "page": 3, "text": "Descale the kettle monthly."},
    {"source": "manual [v2].pdf", "title": "Manual", "page": 7, "text": "The fuse is under the base."},
    {"source": "https://shop.example/a, b", "title": "Shop", "page": None, "text": "We open at nine."},
]


@pytest.mark.parametrize(
    ("answer", "cited", "text"),
    [
        ("Free [policy/returns.md] [Source: Returns.md].", [0], None),
        ("See [manual [v2].pdf, page 7] and [https://shop.example/a, b].", [2, 3], None),
        ("The fuse is under it [manual [v2].pdf].", [2], None),
        ("Monthly [manual [v2].pdf p. 9].", [], "Monthly."),
        ("Free [returns.md, other.md].", [0], "Free [returns.md]."),
        ("Returns are free within 30 days [https://else.example].", [], "Returns are free within 30 days."),
        ("Press [OK], read list[0], and open [setup.pdf](https://else.example).", [], None),
        ("You should descale your kettle monthly.", [1], None),
        ("It says so in policy/returns.md.", [0], None),
        ("Sorry, I do not know whether we sell a kettle.", [], None),
    ],
)
def test_only_what_was_given_is_cited(answer, cited, text):
    checked = check(answer, GIVEN)
    assert checked.citations == [{key: GIVEN[n][key] for key in ("source", "title", "page")} for n in cited]
    assert checked.text == (text or answer)


@given(
    st.lists(st.sampled_from(["[", "]", "(", ")", "returns.md", "x.pdf", " p. 3", ", ", "; ", "a"])).map(
        "".join
    )
)
def test_an_answer_changes_only_if_a_citation_is_dropped(answer):
    checked = check(answer, GIVEN)
    assert (checked.text == answer) == (not checked.dropped)
    assert {each["source"] for each in checked.citations} <= {"policy/returns.md"}
