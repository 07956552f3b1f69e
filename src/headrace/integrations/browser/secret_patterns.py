"""Builds a case-insensitive pattern, valid in Python and JavaScript, for each way that a page may encode a secret."""

import base64
from collections.abc import Iterator
from functools import cache
from html.entities import html5

_SHORTEST_BASE64 = 6
"""A shorter Base64 string would also match ordinary text."""


def pattern(value: str) -> str:
    """A pattern for the value. Pages group digits and wrap lines, so a few separators may come between characters."""
    between = r"(?:[\s+-]|%(?:25)?(?:20|2b|0a|0d)|&(?:nbsp|#32|#x20);){0,3}"
    written = between.join(map(_character, "".join(value.split()) or value))
    encoded = (
        r"\s{0,2}".join(each if each.isalnum() else _character(each) for each in text)
        for text in _in_base64(value)
    )
    return "|".join([written, *encoded])


def first_characters(value: str) -> str:
    """The characters with which a match can begin, for use in a character class."""
    firsts = {text[0] for text in (value.strip() or value, *_in_base64(value), *"%&\\")}
    return "".join(map(_plain, sorted(firsts)))


@cache
def _character(character: str) -> str:
    """A pattern for one character: plain, JSON-escaped, percent-encoded or an HTML entity, possibly encoded twice."""
    number = ord(character)
    names = [name[:-1] for name, meaning in html5.items() if meaning == character and name.endswith(";")]
    encodings = [
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&(?:amp;)?(?:{'|'.join([f'#0*{number}', f'#x0*{number:x}', *names])});",
        "".join(rf"\\{{1,2}}u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split()),
    ]
    if character.isascii() and character.isalnum():
        return f"(?:{'|'.join([character, *encodings])})"
    doubled = "{1,2}" if character == "'" else ""  # YAML doubles a single quote.
    return rf"(?:{'|'.join(encodings)}|\\{{0,3}}{_plain(character)}{doubled})"


def _plain(character: str) -> str:
    return f"\\x{ord(character):02x}" if character.isascii() else character


def _in_base64(value: str) -> Iterator[str]:
    """The Base64 forms of the value: alone, and at each of the three alignments inside a longer text.

    Inside a text, the characters at both ends are dropped, because they also depend on the neighbouring bytes.
    """
    data, texts = value.encode(), []
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        texts += [encode(data), encode(data).rstrip(b"=")]
        for before in range(3):
            texts.append(encode(bytes(before) + data)[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6])
    for text in sorted(set(texts), key=lambda text: (-len(text), text)):
        if len(text.rstrip(b"=")) >= _SHORTEST_BASE64:
            yield text.decode()
