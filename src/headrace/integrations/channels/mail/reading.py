"""Turns the bytes of a mail into what its sender wrote. A broken mail gives as much as can be read."""

import codecs
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email import policy
from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property

from headrace.common import limits
from headrace.common.messages import Attachment
from headrace.integrations.channels.mail import mime, quotes
from headrace.integrations.channels.mail.addresses import Person, people_in
from headrace.integrations.channels.mail.html_text import html_to_text
from headrace.integrations.channels.mail.mailbox import Stored

_LONGEST_TEXT = 100_000
_LONGEST_SOURCE = 2 * limits.MIB
_MOST_FILES = 20
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,400}>")
_FLOWED_LINE = re.compile(r"(>*) ?(.*)")
_SIGNATURE_TYPES = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature")
_SUPERSETS = {
    "us-ascii": "utf-8",
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "gb2312": "gb18030",
    "ks_c_5601-1987": "cp949",
    "shift_jis": "cp932",
    "windows-874": "cp874",
}
"""What mail programs really write under these labels."""


@dataclass
class Mail:
    headers: list[tuple[str, str]]
    """From the top down. Names are in lower case, and values are on one line."""
    stored: Stored
    text: str = ""
    """What is new in it, with a note for each part that was left out."""
    files: tuple[Attachment, ...] = ()

    def all(self, name: str) -> list[str]:
        return [value for each, value in self.headers if each == name]

    def header(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    @cached_property
    def authors(self) -> list[Person]:
        people = people_in(", ".join(self.all("from")))
        return [Person(_decoded(name)[:200], address) for name, address in people]

    @cached_property
    def subject(self) -> str:
        return _decoded(self.header("subject"))[:250]

    @property
    def message_id(self) -> str | None:
        return next(iter(message_ids(self.header("message-id"))), None)

    @cached_property
    def references(self) -> list[str]:
        """The earlier mails of its thread, oldest first."""
        found = list(dict.fromkeys(message_ids(f"{self.header('references')} {self.header('in-reply-to')}")))
        return found[:1] + found[1:][-19:]

    @property
    def date(self) -> float | None:
        with suppress(ValueError, OverflowError):
            return mktime_tz(parts) if (parts := parsedate_tz(self.header("date"))) else None
        return None

    @cached_property
    def digest(self) -> str:
        """The same for every copy of this mail. Some senders give no Message-ID, and some give one twice."""
        label = self.header("message-id") or self.header("date") or self.stored.arrived
        files = [hashlib.sha256(file["data"]).digest() for file in self.files]
        return hashlib.sha256(ascii((label, self.all("from"), self.text, files)).encode()).hexdigest()


def message_ids(text: str) -> list[str]:
    return _MESSAGE_ID.findall(text)


def read(stored: Stored, own_address: str) -> Mail:
    mail = Mail([], stored)
    try:
        mail.headers = _headers(BytesHeaderParser().parsebytes(stored.data[: limits.MIB]))
        message, is_whole = mime.parse(stored.data)
        body = _Body(message, is_whole and stored.is_whole)
        text = quotes.new_text(body.text, mail.subject, bool(mail.references), own_address)
        mail.files, notes = tuple(body.files), body.notes
    except Exception:  # On malformed mail, the parser raises errors of many kinds.
        text, notes = "", ["[The mail could not be read.]"]
    if len(text) > _LONGEST_TEXT:
        text, notes = text[:_LONGEST_TEXT], ["[The rest of the text is too long to be read.]", *notes]
    is_reply = mail.references and not quotes.is_forward(mail.subject)
    if mail.subject not in text and not (is_reply and (text or mail.files)):
        notes.append(f"[Subject: {mail.subject}]")
    mail.text = "\n\n".join(filter(None, [text, *notes]))
    return mail


class _Body:
    def __init__(self, message: Message, is_whole: bool) -> None:
        self.files: list[Attachment] = []
        self.notes: list[str] = []
        self._cut_part = None if is_whole else [*message.walk()][-1]
        self._file_count = 0
        self.text = "\n\n".join(self._texts(message))[:_LONGEST_SOURCE]
        if self._file_count > _MOST_FILES:
            self.notes.append(f"[Only the first {_MOST_FILES} of {self._file_count} files were read.]")
        if not is_whole:
            self.notes.append("[The mail is too large, so only its beginning was read.]")

    def _texts(self, part: Message) -> Iterator[str]:
        """The texts of a part. Its files are collected on the way."""
        kind, children = part.get_content_type(), part.get_payload() if part.is_multipart() else []
        inner = [child for child in children if isinstance(child, Message)]
        if kind == "multipart/alternative":
            yield self._best_of(inner)
        elif kind == "message/rfc822":
            for child in inner:
                shown = [
                    (name, value) for name, value in _headers(child) if name in ("from", "date", "subject")
                ]
                lines = [f"{name.title()}: {_decoded(value)}" for name, value in shown]
                yield "\n".join([quotes.FORWARDED, *lines])
                yield from self._texts(child)
        elif inner:
            for child in inner:
                yield from self._texts(child)
        elif _is_text(part):
            yield _text_of(part)
        elif part.get_content_subtype() not in _SIGNATURE_TYPES:
            self._add_file(part)

    def _best_of(self, alternatives: list[Message]) -> str:
        """Every version is visited, because inline images belong to the HTML."""
        texts = ["\n\n".join(self._texts(each)).strip() for each in alternatives]
        return next(filter(None, texts), "")

    def _add_file(self, part: Message) -> None:
        if not (data := _bytes_of(part)):
            return
        self._file_count += 1
        if self._file_count > _MOST_FILES:
            return
        name = re.split(r"[/\\]", _filename(part))[-1][-200:]
        if part is self._cut_part or len(data) > limits.FILE_BYTES:
            self.notes.append(f"[{name or 'A file'} was sent, but is too large to be read.]")
        else:
            file: Attachment = {"data": data, "mediaType": _printable(part.get_content_type())}
            self.files.append({**file, "filename": name} if name else file)


def _is_text(part: Message) -> bool:
    """A multipart with no parts has lost its boundary, and its content is the best that is left."""
    is_textual = part.get_content_type() in ("text/plain", "text/html")
    is_file = part.get_content_disposition() == "attachment" or part.get_filename()
    return (is_textual and not is_file) or part.get_content_maintype() == "multipart"


def _bytes_of(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _text_of(part: Message) -> str:
    data, charset = _bytes_of(part)[:_LONGEST_SOURCE], part.get_content_charset("us-ascii")
    try:
        codec = codecs.lookup(_SUPERSETS.get(charset, charset)).name
        # Decoding punycode takes quadratic time.
        text = data.decode("utf-8" if codec == "punycode" else codec, "replace")
    except (LookupError, ValueError):
        text = data.decode(errors="replace")
    text = re.sub(r"\r\n?", "\n", text).replace("\0", "").removeprefix("\ufeff")
    if part.get_content_subtype() == "html":
        text = html_to_text(text)
    elif str(part.get_param("format")).lower() == "flowed":
        text = _unwrapped(text, drops_space=str(part.get_param("delsp")).lower() == "yes")
    return text.encode(errors="replace").decode()


def _unwrapped(text: str, *, drops_space: bool) -> str:
    """In format=flowed (RFC 3676), a line that ends with a space goes on in the next."""
    pieces: list[str] = []
    open_marks = None
    for line in text.split("\n"):
        [(marks, words), *_] = _FLOWED_LINE.findall(line)
        if marks != open_marks:
            pieces.append(f"\n{marks} " if marks else "\n")
        open_marks = marks if words.endswith(" ") and words != "-- " else None
        pieces.append(words[:-1] if drops_space and open_marks is not None else words)
    return "".join(pieces)


def _headers(part: Message) -> list[tuple[str, str]]:
    return [(name.lower(), " ".join(_as_utf8(value).split())) for name, value in part.raw_items()]


def _filename(part: Message) -> str:
    """The parser that forgives the most loses a name in raw UTF-8, so it gets the headers as text."""
    headers = Message()
    for name, value in _headers(part):
        headers[name] = value
    return _decoded(headers.get_filename(""))


def _as_utf8(header: str) -> str:
    return header.encode(errors="surrogateescape").decode(errors="replace")


def _decoded(header: str) -> str:
    with suppress(ValueError):  # An encoded word may hold what is not Unicode.
        header = str(policy.default.header_factory("subject", header[: mime.LONGEST_HEADER]))
    return _printable(header)


def _printable(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text).split())
