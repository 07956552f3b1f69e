"""Reading a mail, judging its sender, and writing an answer."""

import base64
import email
from email import policy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.integrations.channels.channel import Outgoing
from headrace.integrations.channels.mail import choices, reading, robots, senders, writing
from headrace.integrations.channels.mail.addresses import Person
from headrace.integrations.channels.mail.mailbox import Stored
from tests.channels.mail import ADDRESS, compose, text_of

RECEIVED = "Received: from out.example by mx.shop.example with ESMTPS\n"
OUTLOOK = f"________\nFrom: Shop <{ADDRESS}>\nSent: Monday\nTo: Ann\nSubject: Re: Order\n\nOld"
WROTE = f"On Mon, 4 Jan 2027 at 10:00, Shop <{ADDRESS}> wrote:"


def read(data):
    data = data.encode() if isinstance(data, str) else data
    return reading.read(Stored(data, True, 0, False), ADDRESS)


def reply(text, type="text/plain", subject="Re: Order"):
    return read(f"References: <a@b>\nSubject: {subject}\nContent-Type: {type}\n\n{text}").text


@pytest.mark.parametrize(
    "quote",
    [
        f"{WROTE}\n\n> Old\n>\n>> Older",
        f"On Mon, 4 Jan 2027 at 10:00, The Shop\n<{ADDRESS}>\nwrote:\n\n> Old",
        f"Am 04.01.27 um 10:00 schrieb {ADDRESS}:\n> Old",
        f"> Le 4 janv. 2027 à 10:00, Shop <{ADDRESS}> a écrit :\n>\n> Old",
        f"2027年1月4日(月) 10:00 Shop <{ADDRESS}>:\n\n> Old",
        f"пн, 4 янв. 2027 г. в 10:00, <{ADDRESS}>:\n> Old",
        f"El lun, 4 ene 2027 a las 10:00, Shop (<{ADDRESS}>)\nescribió:\n\nOld",
        f"---- On Mon, 04 Jan 2027 10:00:00 +0100 {ADDRESS} wrote ----\n\nOld",
        f"-- \nAnn\n+1 555 0100\n\n{WROTE}\n> Old",
        f"Sent from my iPhone\n\n> {WROTE}\n> Old",
        "-----Original Message-----\nOld",
        "Von: Shop\nGesendet: Montag\nAn: Ann\nBetreff: AW: Order\n\nOld",
        f"发件人：{ADDRESS}\n发送时间：2027年1月4日\n收件人：Ann\n\nOld",
        OUTLOOK,
        "> Old",
    ],
)
def test_only_the_new_text_of_a_reply_is_the_message(quote):
    assert reply(f"I ordered on 2 Jan 2027 at 9:30.\n\n{quote}\n") == "I ordered on 2 Jan 2027 at 9:30."


def test_answers_below_or_between_quotes_stay():
    assert reply(f"{WROTE}\n> Which colour?\n\nBlue") == "Blue"
    inline = (
        f"{WROTE}\n> Hello.\n> Is it damaged?\n\nYes\n\n> Which order?\nThe one from last May\n\n> Regards"
    )
    assert reply(inline).split("\n") == ["> Is it damaged?", "", "Yes", "", "The one from last May"]
    assert reply(f"My answers are below.\n{OUTLOOK} Yes, blue").endswith("Old Yes, blue")


@pytest.mark.parametrize(
    "text",
    [
        "The page says:\n> Error 500\nWhat now?",
        "See this.\n\n---------- Forwarded message ---------\nFrom: <a@post.example>\nDate: Monday\nTo: Ann\n\nLost",
        "See this.\n\n> Begin forwarded message:\n>\n> From: Post\n> Lost",
        "From: Post <a@post.example>\nSent: Monday\nTo: Ann\n\nLost",
        f"I wrote this to {ADDRESS} in 2026:\nIt is broken",
        "From: Berlin\nTo: Paris",
        "Two things\n--\nThe second",
    ],
)
def test_what_is_new_to_us_stays_though_it_looks_like_a_quote(text):
    assert reply(text) == text


def test_a_forwarded_mail_stays_whole():
    assert reply(f"Look\n{OUTLOOK}", subject="WG: Order") == f"Look\n{OUTLOOK}\n\n[Subject: WG: Order]"
    outer = compose(1, f"Look\n\n{OUTLOOK}", References="<a@b>")
    outer.add_attachment(compose(2, "Inner", subject="Parcel"))
    assert read(outer.as_bytes()).text.endswith("Subject: Parcel\n\nInner")


def test_html_becomes_the_text_that_a_reader_sees():
    html = (
        "<head><style>p {}</style></head><![if x]><p>Fish &amp; <b>chips</b><br>at <a href='https://a.example/x'>ours</a>"
        f"<ul><li>One<li>Two</ul><div>-- <br>Ann</div><div>On 4 Jan 2027, {ADDRESS} wrote:</div><blockquote><p>Old"
    )
    assert reply(html, "text/html") == "Fish & chips\nat ours <https://a.example/x>\n- One\n- Two"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "5 € für"),
        ("iso-2022-jp", "iso-2022-jp", "注文"),
        ("gb2312", "gbk", "訂單"),
        ("utf-16", "utf-16", "Zażółć"),
        ("unheard-of", "utf-8", "für"),
    ],
)
def test_charsets(label, codec, text):
    encoded = base64.b64encode(text.encode(codec)).decode()
    headers = f"Content-Type: text/plain; charset={label}\nContent-Transfer-Encoding: base64"
    assert read(f"{headers}\n\n{encoded}").text == text


def test_headers_may_be_encoded_or_raw_and_lines_may_flow():
    mail = read(
        "From: Müller, Ann <Ann@Bücher.example>\nSubject: =?utf-8?q?Gr=C3=BC=C3=9Fe?= für\n Sie\n"
        "Content-Type: text/plain; format=flowed\n\nOne \nline\nTwo"
    )
    assert mail.authors == [Person("Ann", "ann@xn--bcher-kva.example")]
    assert mail.text == "One line\nTwo\n\n[Subject: Grüße für Sie]"


def test_attachments_and_inline_images_are_files():
    mail = compose(1, "See")
    mail.add_alternative("<p>See <img src='cid:1'>", subtype="html")
    mail.get_body(("html",)).add_related(b"picture", "image", "png", cid="<1>")
    mail.add_attachment("a,b", filename="../Übersicht.txt")
    mail.add_attachment(b"signed", "application", "pkcs7-signature", filename="smime.p7s")
    found = read(mail.as_bytes())
    assert found.text == "See"
    assert [(file["mediaType"], file.get("filename")) for file in found.files] == [
        ("image/png", None),
        ("text/plain", "Übersicht.txt"),
    ]


def test_a_mail_that_cannot_be_parsed_still_has_its_sender():
    nested = "".join(f"Content-Type: multipart/mixed; boundary={n}\n\n--{n}\n" for n in range(2000))
    mail = read(f"From: a@b.example\n{nested}")
    assert (mail.authors[0].address, mail.text) == ("a@b.example", "[The mail could not be read.]")


@pytest.mark.parametrize(
    ("results", "is_verified"),
    [
        ("mx; dmarc=pass (p=REJECT) header.from=a.example", True),
        ("spf=none; dmarc=pass action=none header.from=A.example;compauth=pass", True),
        ("mx; dkim=pass header.i=@a.example; dmarc=none", True),
        ("mx; spf=pass smtp.mailfrom=bounces@a.example", True),
        ("mx; dmarc=pass header.from=other.example", False),
        ("mx; dmarc=pass", False),
        ("mx; dkim=pass header.d=a.example; dmarc=fail header.from=a.example", False),
        ("mx; dkim=pass header.d=other.example; spf=pass smtp.mailfrom=ann@a.example.other.example", False),
        ("mx; dkim=pass header.d=anybody.a.example", False),
        ("mx; spf=pass smtp.helo=a.example", False),
        ("mx; spf=fail (from (x); dmarc=pass header.from=a.example ) smtp.mailfrom=x@other.example", False),
        ('mx; spf=pass smtp.mailfrom="x; dmarc=pass header.from=a.example "@other.example', False),
        ("mx; none\nAuthentication-Results: mx; dmarc=pass header.from=a.example", False),
        ("mx; dmarc=pass header.from=a.example\nFrom: bob@a.example", False),
    ],
)
def test_a_sender_is_verified_by_a_pass_for_their_own_domain(results, is_verified):
    mail = read(f"Authentication-Results: {results}\n{RECEIVED}From: ann@a.example\n\n")
    assert senders.is_verified(mail, None) is is_verified


def test_results_that_a_sender_could_have_written_count_only_under_the_servers_name():
    rest = (
        "Authentication-Results: in1.shop.example; dmarc=pass header.from=a.example\nFrom: ann@a.example\n\n"
    )
    names = (None, "other.example", "shop.example")
    assert [senders.is_verified(read(RECEIVED + rest), name) for name in names] == [False, False, True]
    assert senders.is_verified(read(f"Received: from mx by store (Dovecot) with LMTP id 1\n{rest}"), None)
    assert not senders.is_verified(read(f"Received: from x (by y with LMTP) by mx with SMTP\n{rest}"), None)


@pytest.mark.parametrize(
    ("header", "is_automatic"),
    [
        ("Auto-Submitted: no", False),
        ("From: Noreen Postmaster <noreen@a.example>", False),
        ("Subject: I am out of office: can you deliver later?", False),
        ("Auto-Submitted: Auto-Generated", True),
        ("Precedence: bulk", True),
        ("Return-Path: <>", True),
        ("From: no-reply@a.example", True),
        ("From: Mail Delivery <MAILER-DAEMON>", True),
        ("Subject: Automatic reply: Order", True),
    ],
)
def test_automatic_mail_is_recognised(header, is_automatic):
    assert robots.is_automatic(read(f"{header}\n\nHello")) is is_automatic


def test_only_rounds_count_as_a_loop_and_the_silence_ends(monkeypatch):
    monkeypatch.setattr(robots.time, "time", lambda: now)
    guard, now = robots.LoopGuard(2), 0
    assert all(guard.allows("a", True) for _ in range(50))
    allowed = []
    for now in (3600, 7200, 7300, 11_000):  # noqa: B007
        guard.note_answer("a")
        allowed.append(guard.allows("a", True))
    assert allowed == [True, False, False, True]


def written(text, files=(), **address):
    message = Outgoing(
        id="0" * 16, chat="", address={"to": "ann@a.example", **address}, text=text, files=files
    )
    data = writing.compose(message, Person("Café, Ltd", ADDRESS), f"<{'1' * 90}@shop.example>")
    assert data == writing.compose(message, Person("Café, Ltd", ADDRESS), f"<{'1' * 90}@shop.example>")
    assert data.isascii() and max(map(len, data.split(b"\r\n"))) <= 998
    return email.message_from_bytes(data, policy=policy.default)


def test_an_answer_runs_and_fetches_nothing():
    text = (
        "**Hi** <script>x</script> ![map](https://a.example/?q=1) [go](javascript:x) [pay](https://b.example)"
    )
    mail = written(text)
    html = mail.get_body(("html",)).get_content()
    assert "<strong>Hi</strong> &lt;script&gt;" in html and '<a href="https://b.example">pay</a>' in html
    assert "<img" not in html and html.count("href") == 1
    assert text_of(mail).startswith("Hi <script>") and text_of(mail).endswith("pay (https://b.example)")


def test_a_long_answer_and_long_ids_arrive_whole():
    text, ids = "Grüße 😀 " * 1500 + "*", [f"<{n}{'x' * 200}@a.example>" for n in range(20)]
    mail = written(text, subject="AW: Grüße", references=ids)
    assert (text_of(mail), mail["Subject"]) == (text, "AW: Grüße")
    assert dict(mail.raw_items())["References"].split() == ids


PIECES = st.sampled_from(
    [*'\r\n\0\x85\u2028 "<>@;:é', "=?utf-8?q?=0D=0A?=", "=?utf-7?q?+2AA-?=", "Bcc: x@y.example", "x" * 90]
)
TEXTS = st.lists(PIECES).map("".join)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TEXTS, TEXTS)
def test_no_text_becomes_a_header(subject, text):
    mail = written(text, [{"data": b"1", "mediaType": text, "filename": subject}], subject=subject)
    assert all(part["Bcc"] is None and not part.defects for part in mail.walk())
    assert (mail["To"], len(list(mail.iter_attachments()))) == ("ann@a.example", 1)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 900), PIECES.map(str.encode) | st.binary(max_size=4)), max_size=8))
def test_a_damaged_mail_gives_text_that_can_be_stored(changes):
    sample = compose(1, f"Hi\n\n{WROTE}\n> Old", subject="Grüße", Message_ID="<b@c>", References="<a@b>")
    sample.add_attachment(b"1", "image", "png", filename="ä.png")
    sample.set_boundary("b")
    data = sample.as_bytes()
    for at, piece in changes:
        data = data[:at] + piece + data[at:]
    mail = read(data)
    senders.is_verified(mail, None), robots.is_automatic(mail), robots.bounce_in(mail), mail.date
    names = [file.get("filename", "") for file in mail.files]
    stored = "".join([mail.text, mail.subject, mail.digest, *names, *map("".join, mail.authors)])
    assert b"\0" not in stored.encode()


def test_a_from_of_nested_comments_names_nobody():
    assert read(f"From: {'(' * 900}\n\nHello").authors == []


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Content-Type: multipart/mixed; boundary=b\n\n" + "--b\n\nx\n" * 400, "could not be read"),
        ("Content-Type: message/rfc822\n\n" * 30 + "\nx", "could not be read"),
        ("\nx" + "\n" * 1_100_000, "only its beginning"),
    ],
    ids=["parts", "depth", "lines"],
)
@pytest.mark.slow
def test_a_mail_that_would_keep_the_parser_busy_is_not_read_in_full(content, note):
    assert note in read(f"From: a@b.example\n{content}").text


def test_only_the_beginning_of_a_parts_header_is_read():
    assert read(f'Content-Type: text/plain; a="{";" * 5000}"; charset=utf-16\n\nHello').text == "Hello"


@pytest.mark.parametrize(
    "text", ["> " * 120 + "<last>", "|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "<last>\n" * 200], ids=len
)
def test_markdown_that_cannot_be_laid_out_is_shown_as_it_is(text):
    html = written(text).get_body(("html",)).get_content()
    assert "&lt;last&gt;" in html and len(html) < 5 * len(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2\n\nBest, Ann", "2"),
        ("Hello team,\n\nYes\n\nKind regards,\nAnn Lee\nHead of Sales\n+1 555 0100 | www.a.example", "Yes"),
        ("OK\nThanks!", "OK"),
        ("a refund for my order\n\nAnn", "a refund for my order"),
        ("Guten Tag,\n1.\nMit freundlichen Grüßen\nAnn Lee", "1"),
        ("Yes\nThanks, later", None),
        ("Call me\nAnn\n+1 555 0100", None),
        ("Yes\nBut only the blue one\nBest, Ann", None),
        ("Yes\nNot Today", None),
        ("Yes\nThanks, but not today", None),
        ("Yes\nBest, Ann\nPS: Only Blue", None),
        ("Yes\nBest, Ann\nOnly the blue one", None),
        ("Yes\nThanks\nHow Much?", None),
        ("Hi, do not do it\nYes\nAnn", None),
        ("Neither of these, please call me\nBest, Ann\n+1 555 0100", None),
    ],
)
def test_only_courtesies_are_taken_from_around_a_choice(text, expected):
    question = "Which?\n\n1. My order\n2. A refund for my order"
    assert choices.bare_answer(text, question, "Ann Lee") == expected
