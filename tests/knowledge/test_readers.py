import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common.errors import HeadraceError
from headrace.knowledge.readers import format_of, read
from headrace.knowledge.splitting import split
from tests.knowledge.files import docx, pdf, xlsx

LEFT = [f"The left column goes on with its line number {n} here" for n in range(6)]
RIGHT = [f"The right column goes on with its line number {n} here" for n in range(6)]


def passages(content, format):
    content = content.encode() if isinstance(content, str) else content
    return [piece.text for piece in split(read(content, format), "name").pieces]


@pytest.mark.parametrize("is_drawn_by_rows", [False, True])
def test_two_columns_are_read_one_after_the_other(is_drawn_by_rows):
    lines = [
        (x, 700 - 12 * n, text) for x, column in ((50, LEFT), (320, RIGHT)) for n, text in enumerate(column)
    ]
    lines.sort(key=lambda line: -line[1] * is_drawn_by_rows)
    title, footer = (
        "A title that is wide enough to reach across the gap",
        "A footer below both of the columns",
    )
    document = read(pdf([(200, 740, title), *lines, (240, 500, footer)]), ".pdf")
    assert document.text.splitlines() == [title, *LEFT, *RIGHT, footer]


def test_a_table_in_a_pdf_is_read_by_rows_and_keeps_its_page():
    rows = [("Part", "Name", "Price"), *((f"KX-{n}", f"Valve of size {n}", f"{n}.50") for n in range(5))]
    cells = [(50 + 150 * x, 700 - 14 * y, text) for y, row in enumerate(rows) for x, text in enumerate(row)]
    [piece] = split(read(pdf([], cells), ".pdf"), "parts.pdf").pieces
    assert (piece.text.splitlines(), piece.page) == ([" ".join(row) for row in rows], 2)


@pytest.mark.parametrize(
    ("content", "format", "cause"),
    [
        (pdf([]), ".pdf", "no text layer"),
        (pdf([(50, 700, "Secret")], is_encrypted=True), ".pdf", "encrypted"),
        (b"<html>Not found</html>", ".pdf", "not a PDF"),
        (b"", ".docx", "not a DOCX"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), ".xlsx", "encrypted"),
        (bytes(range(256)) * 8, ".txt", "not text"),
    ],
    ids=range(6),
)
def test_an_unreadable_file_has_its_cause(content, format, cause):
    with pytest.raises(HeadraceError, match=cause):
        read(content, format)


def test_a_name_tells_the_format_before_a_media_type():
    assert [format_of("A.PDF", "text/plain"), format_of("page", "text/html")] == [".pdf", ".html"]


def test_a_word_document_keeps_its_headings_and_tables():
    table = [["Country", "Days", "Price"], ["Norway", "5", "9"]]
    content = docx(("Heading1", "Delivery"), ("Normal", "We ship daily."), ("Heading2", "Abroad"), table)
    assert read(content, ".docx").title == "Delivery"
    assert passages(content, ".docx") == ["We ship daily.", "Abroad\nCountry: Norway; Days: 5; Price: 9"]


def test_a_page_loses_its_navigation():
    menu = "".join(f'<li><a href="/{n}">Department {n}</a></li>' for n in range(80))
    page = f"""
        <title>Shop</title><header>Sign in</header><nav>Home</nav><script>track()</script>
        <div><div><ul>{menu}</ul></div>
        <div><h1>Returns</h1><p>Within <b>30</b>
        days.</p><h2>Steps</h2><ol><li><p>Pack it.</p><li>Post it.</ol></div></div><footer>Imprint</footer>
    """
    assert passages(page, ".html") == ["Within 30 days.", "Steps\n- Pack it.\n\n- Post it."]
    assert len(read(page.encode(), ".html").links) == 80


def test_markdown_is_split_at_headings_and_not_at_comments_in_code():
    text = "---\ntitle: Guide\ntags: [a, b]\n---\n"
    text += (
        "## Set up\n### Linux\n```\n# as root\nmake\n```\n## Empty\n## Use\nSee [this](https://a.example)."
    )
    assert read(text.encode(), ".md").metadata == {"title": "Guide", "tags": ["a", "b"]}
    assert passages(text, ".md") == [
        "Set up > Linux\n# as root\nmake",
        "Empty",
        "Use\nSee this (https://a.example).",
    ]


@pytest.mark.parametrize(
    "content",
    [
        'code,name,price\n007,Crème brûlée,"1,5"\n008,Tea,2\n'.encode(),
        "Price list;;\r\n\r\ncode;name;price\r\n007;Crème brûlée;1,5\r\n;;\r\n008;Tea;2".encode("utf-8-sig"),
        "code\tname\tprice\n007\tCrème brûlée\t1,5\n008\tTea\t2\n".encode("utf-16"),
        "sep=|\ncode|name|price|\n007|Crème brûlée|1,5|\n008|Tea|2|\n".encode(),
    ],
)
def test_a_csv_file_gives_the_same_rows_however_it_was_saved(content):
    rows = [
        {"code": "007", "name": "Crème brûlée", "price": "1,5"},
        {"code": "008", "name": "Tea", "price": "2"},
    ]
    assert read(content, ".csv").rows == rows


def test_each_row_of_a_workbook_is_a_passage():
    content = xlsx(
        Parts=[["Stock"], ["part", "count"], ["Valve", 12], ["Pump", 0.5]], Staff=[["name"], ["Clerk"]]
    )
    assert read(content, ".xlsx").rows[0] == {"part": "Valve", "count": 12}
    rows = ["Parts\npart: Valve; count: 12", "Parts\npart: Pump; count: 0.5", "Staff\nname: Clerk"]
    assert passages(content, ".xlsx") == ["Parts\nStock", *rows]


CELLS = st.text('ab1 ,;"\n', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_cells_survive_any_delimiter(rows, delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([("a", "b", "c"), *rows])
    assert [tuple(row.values()) for row in read(file.getvalue().encode(), ".csv").rows] == rows


@given(st.lists(st.sampled_from(["word ", "Sentence ends. ", "\n\n", "x" * 700, "中文。" * 90]), max_size=60))
def test_splitting_keeps_all_text_in_short_passages(parts):
    numbered = [f"{part} n{number}n " for number, part in enumerate(parts)]
    found = passages("".join(numbered), ".txt")
    assert all(len(passage) <= 1200 for passage in found)
    assert all(f"n{number}n" in " ".join(found) for number in range(len(parts)))


TAGS = [
    "<p>",
    "</p>",
    "<table>",
    "<tr>",
    "<td>",
    "<h2>",
    "</h2>",
    "<ul>",
    "<li>",
    "<a href=x>",
    "<nav>",
    "<pre>",
    "a",
]


@given(st.lists(st.sampled_from(TAGS), max_size=40))
def test_any_tag_soup_is_read(tags):
    assert read(("<p>First.</p>" + "".join(tags)).encode(), ".html").text.startswith("First.")


def test_a_title_that_a_program_made_up_is_ignored():
    titles = ["Kettle manual", "untitled", "(anonymous)", "Microsoft Word - draft 3.docx", "Untitled-1"]
    found = [read(pdf([(50, 700, "Text")], title=title), ".pdf").title for title in titles]
    assert found == ["Kettle manual", None, None, None, None]


def test_a_small_file_cannot_give_endless_passages(monkeypatch):
    monkeypatch.setattr("headrace.common.limits.DOCUMENT_PASSAGES", 100, raising=False)
    with pytest.raises(HeadraceError, match="more than 100 passages"):
        passages(f"{'long name ' * 2000},b\n" + "1,2\n" * 10, ".csv")
