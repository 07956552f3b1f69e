"""A model's Markdown arrives whole and readable on each platform, and pings, runs and fetches nothing."""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from headrace.common.markdown import escape
from headrace.integrations.channels.catalog import find_kind
from headrace.integrations.channels.channel import Button, Outgoing
from headrace.integrations.channels.rich_text import RichText, _parse, parse
from headrace.integrations.channels.splitting import split, utf16_length
from tests.channels import slack, telegram, whatsapp

WHATSAPP = {"phoneNumberId": "1", "appSecret": "a", "verifyToken": "b"}
FAMILY, FLAG = "👩🏽‍👩‍👧", "🇩🇪"
SYNTAX = [
    *(
        "*",
        "**",
        "_",
        "~~",
        "`",
        "\n```\n",
        "# ",
        "\n",
        "\n\n",
        "\n- ",
        "\n7. ",
        "\n> ",
        "    ",
        "\\",
        "|",
        " ",
    ),
    *("\n|a|b|\n|-|-|\n", "[", "]", "](", ")", "![", "&", "&lt;", "<", ">", "\n---\n", "\r", "\0", "\u2028"),
    *(
        "<!channel>",
        "<@U1>",
        "@everyone",
        "@",
        "<script>",
        "[x](tg://user?id=1)",
        "[x](https://a.example/?b&c)",
    ),
    *("<https://a.example>", "![x](http://localhost/y.png)", "😀", FAMILY, "word", "語", "e\u0301"),
]
markdown = st.lists(st.sampled_from(SYNTAX) | st.text(max_size=3), max_size=30).map("".join)
long_markdown = st.builds(str.__mul__, markdown, st.sampled_from([1, 1, 1, 90]))


def parts(kind, text, *labels):
    """What is posted for each part. The channel has no engine, so it can connect to nothing."""
    channel_type = find_kind(kind)
    settings = {"kind": kind, "token": "a"} | (WHATSAPP if kind == "whatsapp" else {})
    channel = channel_type(kind, channel_type.settings_model.model_validate(settings), None)
    buttons = [Button(label, f"data{label}") for label in labels]
    found = channel.split(Outgoing(id="1", chat="1", address={"to": "1"}, text=text, buttons=buttons))
    return [channel._as_text(part) if kind == "whatsapp" else part.fields for part in found]


def covered(fields, entity):
    start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
    return fields["text"].encode("utf-16-le")[start:end].decode("utf-16-le")


def without_spaces(text):
    return "".join(text.split())


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            "# Title\nSome **bold**, *italic*, ~~gone~~ and `a*b`.",
            "*Title*\n\nSome *bold*, _italic_, ~gone~ and `a*b`.",
        ),
        ("**bold _and italic_ too**", "*bold* *_and italic_* *too*"),
        ("un**believ**able, 这是**重点**", "unbelievable, 这是重点"),
        ("2 * 3 * 4 and snake_case_name and one *", "2 * 3 * 4 and snake_case_name and one *"),
        (
            escape("order=*A-1* is ~5~ https://a.example/=_b_"),
            "order=`*A-1*` is `~5~` https://a.example/=_b_",
        ),
        ("- a\n  b\n  1. c\n  2. d\n- e\n\nAfter", "• a\n  b\n  1. c\n  2. d\n• e\n\nAfter"),
        ("42.", "42."),
        ("- " * 30 + "deep\n\nAfter", "- " * 30 + "deep\n\nAfter"),
        ("|a|\n|-|\n|b<br>c|", "```\na\n---\nb c\n```"),
        ("> a\n> b", "> a\n> b"),
        ("```python\nif a:\n    *b*\n```", "```\nif a:\n    *b*\n```"),
        ("[Shop](https://a.example) <https://b.example>", "Shop (https://a.example) https://b.example"),
        ("![a cat](https://a.example/c.png) <b>", "a cat (https://a.example/c.png) <b>"),
        ("[1]: https://a.example", "[1]: https://a.example"),
        (
            "|Size|€|\n|-|-|\n|大|12|\n|S|9|extra|",
            "```\nSize  €\n----  ---------\n大    12\nS     9 | extra\n```",
        ),
        (
            "|Plan|What you get|\n|-|-|\n|A|Everything that the shop has to offer you|\n|B|**Less**|",
            "*Plan:* A\n*What you get:* Everything that the shop has to offer you\n\n*Plan:* B\n*What you get:* *Less*",
        ),
    ],
)
def test_markdown_as_whatsapp_shows_it(given, expected):
    assert [part["text"]["body"] for part in parts("whatsapp", given)] == [expected]


def test_slack_gets_its_own_links_and_no_mention():
    [part] = parts(
        "slack", "<!channel> **[a > b](https://a.example/?c&d)** <http://localhost/#/inbox>", "Yes"
    )
    assert part["text"] == "&lt;!channel&gt; *<https://a.example/?c&amp;d|a &gt; b>* http://localhost/#/inbox"
    assert part["blocks"][0]["text"] == {"type": "mrkdwn", "text": part["text"], "verbatim": True}


def test_telegram_counts_styles_in_utf16_and_mentions_nobody():
    [part] = parts(
        "telegram", "😀 **b** [c](https://a.example) @ann [d](tg://user?id=1) e@f.gh https://a.example/@i"
    )
    assert part["text"] == "😀 b c @ann d (tg://user?id=1) e@f.gh https://a.example/@i"
    shown = [(each["type"], covered(part, each)) for each in part["entities"]]
    assert shown == [("bold", "b"), ("text_link", "c"), ("code", "@ann")]


def test_telegram_loses_no_link_to_its_limit_on_entities():
    counts = [len(part["entities"]) for part in parts("telegram", "[a](https://a.example) " * 250)]
    assert (sum(counts), max(counts) <= 100) == (250, True)


def test_code_that_is_split_is_fenced_in_each_message_and_keeps_its_indentation():
    bodies = [part["text"]["body"] for part in parts("whatsapp", "```\n" + "    pass\n" * 600 + "```")]
    assert len(bodies) == 2
    assert all(re.fullmatch("```\n(    pass\n)+```", body) for body in bodies)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One two three.\n\nFour.\nSix seven", ["One two three.", "Four.\nSix seven"]),
        ("One two three. Four five six", ["One two three.", "Four five six"]),
        ("See https://a.example/bcd", ["See", "https://a.example/bcd"]),
        (
            "一二三四五六七八九十一二三四。五六七八九十一二三四",
            ["一二三四五六七八九十一二三四。", "五六七八九十一二三四"],
        ),
        ("a" * 17 + FAMILY, ["a" * 17, FAMILY]),
        ("a" + FLAG * 6, ["a" + FLAG * 5, FLAG]),
        ("a" * 21 + "e\u0301", ["a" * 21, "e\u0301"]),
    ],
)
def test_where_a_text_is_split(text, expected):
    assert [each.text for each in split(RichText(text), lambda each: utf16_length(each.text), 22)] == expected


@pytest.mark.slow
@given(markdown, st.integers(2, 40), st.none() | st.integers(2, 10))
def test_splitting_keeps_every_character_and_its_style(text, limit, last_limit):
    def styled(rich):
        return [(each, *span[1:]) for span in rich.spans() for each in without_spaces(span.text)]

    whole, last_limit = parse(text), last_limit and min(last_limit, limit)
    pieces = split(whole, lambda piece: utf16_length(piece.text), limit, last_limit)
    assert [each for piece in pieces for each in styled(piece)] == styled(whole)
    assert all(piece.text.strip() and utf16_length(piece.text) <= limit for piece in pieces)
    assert all(utf16_length(piece.text) <= (last_limit or limit) for piece in pieces[-1:])


@given(st.lists(st.sampled_from([*SYNTAX, None, None]), max_size=30))
def test_no_word_is_lost(items):
    # A word on the line of a fence or after a link's address is markup.
    text = "".join(f" w{at}w " if each is None else each for at, each in enumerate(items) if each != "](")
    if not re.search("```[^\n]|~~~", text):
        assert re.findall(r"w\d+w", parse(text).text) == re.findall(r"w\d+w", text)


@given(markdown)
def test_escaped_text_stays_as_it_is(text):
    rich = parse(escape(line := " ".join(text.replace("\0", "").split())))
    assert (rich.text.rstrip(), [*rich.marks]) == (line, [])


@given(markdown)
def test_the_quick_way_gives_what_the_parser_does(text):
    assert parse(f"A{text}").text.strip() == _parse(f"A{text}").text.strip()


@pytest.mark.slow
@given(long_markdown, st.sampled_from([(), ("Yes", "No")]))
@example("&" * 9000, ("Yes",))
@example("", ("Yes",))
@example("> " * 90 + "deep\n" * 200, ())
def test_each_platform_takes_every_part_and_nobody_is_pinged(text, labels):
    for fields in parts("telegram", text, *labels):
        telegram.check_text(fields)
        assert fields["link_preview_options"] == {"is_disabled": True}
        inert = [each for each in fields["entities"] if each["type"] in ("code", "pre", "text_link")]
        for mention in re.finditer(r"(?<![\w/])@\w+", fields["text"]):
            start, end = (utf16_length(fields["text"][:at]) for at in mention.span())
            assert any(each["offset"] < end and start < each["offset"] + each["length"] for each in inert)
    for fields in (posted := parts("slack", text, *labels)):
        assert tuple(slack.check_message(fields)) == (labels if fields is posted[-1] else ())
        assert not re.search("<(?!https?://)", fields["text"])
        assert fields["unfurl_links"] is fields["unfurl_media"] is False
    for fields in (posted := parts("whatsapp", text, *labels)):
        assert tuple(whatsapp.check_message(fields)[1]) == (labels if fields is posted[-1] else ())
        assert not fields.get("text", {}).get("preview_url")
    assert bool(posted) == bool(text.strip() or labels)


@pytest.mark.parametrize(
    "table",
    ["|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "b\n" * 200, f"|{'a' * 1000}|\n|-|\n" + "|b|\n" * 200],
    ids=["missing cells", "a long heading"],
)
def test_a_table_does_not_grow_with_the_square_of_its_size(table):
    assert len(parse(table).text) < 3 * len(table)
