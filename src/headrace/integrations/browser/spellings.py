"""The ways in which a page may write a secret, as a pattern for Python and JavaScript alike. It ignores case."""

import base64
from collections.abc import Iterator
from functools import cache
from html.entities import html5

_SHORTEST_BASE64 = 6
"""Fewer characters would turn up in ordinary text."""


def pattern(value: str) -> str:
    """Pages group digits and wrap lines, so a little may come between any two characters."""
    between = r"(?:[\s+-]|%(?:25)?(?:20|2b|0a|0d)|&(?:nbsp|#32|#x20);){0,3}"
    written = between.join(map(_character, "".join(value.split()) or value))
    encoded = (
        r"\s{0,2}".join(each if each.isalnum() else _character(each) for each in text)
        for text in _in_base64(value)
    )
    return "|".join([written, *encoded])


def beginnings(value: str) -> str:
    """The characters with which a match can begin, to go between brackets."""
    firsts = {text[0] for text in (value.strip() or value, *_in_base64(value), *"%&\\")}
    return "".join(map(_plain, sorted(firsts)))


@cache
def _character(character: str) -> str:
    """Percent-encoded or as an HTML entity, also twice over, or as JSON escapes it, or as it is."""
    number = ord(character)
    names = [name[:-1] for name, meaning in html5.items() if meaning == character and name.endswith(";")]
    spellings = [
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&(?:amp;)?(?:{'|'.join([f'#0*{number}', f'#x0*{number:x}', *names])});",
        "".join(rf"\\{{1,2}}u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split()),
    ]
    if character.isascii() and character.isalnum():
        return f"(?:{'|'.join([character, *spellings])})"
    doubled = "{1,2}" if character == "'" else ""  # As YAML quotes it.
    return rf"(?:{'|'.join(spellings)}|\\{{0,3}}{_plain(character)}{doubled})"


def _plain(character: str) -> str:
    return f"\\x{ord(character):02x}" if character.isascii() else character


def _in_base64(value: str) -> Iterator[str]:
    """Alone, and at each place inside a longer text, where its ends share a character with their neighbours."""
    data, texts = value.encode(), []
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        texts += [encode(data), encode(data).rstrip(b"=")]
        for before in range(3):
            texts.append(encode(bytes(before) + data)[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6])
    for text in sorted(set(texts), key=lambda text: (-len(text), text)):
        if len(text.rstrip(b"=")) >= _SHORTEST_BASE64:
            yield text.decode()
