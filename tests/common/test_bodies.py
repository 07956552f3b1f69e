import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common.bodies import parse_body, write_body
from headrace.common.errors import HeadraceError

FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("raw", "content_type", "value"),
    [
        *((text.encode(), "text/plain", text) for text in ("1.10", "42", "true", "null", '"a"', "[a] b")),
        (b"1e5", "Text/CSV; charset=utf-8", "1e5"),
        (b"42", "application/octet-stream", b"42"),
        (b"1.10", FORM, "1.10"),
        (b"1.10", "", "1.10"),
        (b"21.5\n", FORM, 21.5),
        (b"a=1&b=2+\r\n", FORM, {"a": "1", "b": "2 "}),
        (b"1.10", "application/json", 1.1),
        ("1.10".encode("utf-16"), "application/json; charset=utf-16", 1.1),
        (b'{"a":1}', FORM, {"a": 1}),
        (b'\xef\xbb\xbf{"a":1}\r\n', "text/plain;charset=UTF-8", {"a": 1}),
        ('["é"]'.encode("latin-1"), "text/plain; charset=latin-1", ["é"]),
        (b'{"a":1}\n{"a":2}\n', "application/x-ndjson", '{"a":1}\n{"a":2}\n'),
    ],
)
def test_a_body_is_read_as_its_sender_meant_it(raw, content_type, value):
    read = parse_body(raw, content_type)
    assert (read, type(read)) == (value, type(value))


NAMES = st.text("abcé ;=[]", min_size=1)
FILES = st.fixed_dictionaries({"filename": NAMES, "mediaType": st.just("image/png"), "data": st.binary()})


@given(st.dictionaries(NAMES, st.text() | FILES, min_size=1))
def test_any_form_survives_multipart(form):
    assert parse_body(*write_body(form, "multipart/form-data")) == form


def test_text_that_its_charset_cannot_hold_is_refused():
    with pytest.raises(HeadraceError, match="cannot be written as ascii"):
        write_body("é", "text/plain; charset=ascii")


def test_the_limit_on_escapes_is_for_forms_and_not_for_json_under_curls_default_type():
    many = "%41" * 1_000_001
    assert parse_body(f'["{many}"]'.encode(), FORM) == [many]
    with pytest.raises(HeadraceError, match="escaped bytes"):
        parse_body(f"a={many}".encode(), FORM)
