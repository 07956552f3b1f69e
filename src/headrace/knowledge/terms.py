"""Turns text in any language into the terms by which it is found. Changing this needs a new `index.FORMAT`."""

import unicodedata
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from zlib import crc32

import regex
from Stemmer import Stemmer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts in which spaces do not mark each word."""
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
_WORD = regex.compile(rf"[{_UNSPACED}]+|{_LETTERS}(?:[-_/.]{_LETTERS})*", regex.V1)
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_LETTER, _HAN = regex.compile(r"\X"), regex.compile(r"\p{Han}")
_PART = regex.compile(r"[\p{L}\p{M}]+|\p{N}+")
_MARKS = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\p{Cf}]")
"""Accents and vowel points, which people often leave out, and invisible characters."""
_PREFIX_LENGTH = 5
_STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """a about am an and any are as at be been but by can could did do does for from had has have how i if in
        into is it its me my of on or our s should so t than that the their them there these they this those to
        was we were what when where which who whom why will with would you your""",
    )
)


def terms_of(text: str) -> "array[int]":
    """Every term of a text, as a 31-bit hash."""
    return array("i", chain.from_iterable(map(_terms_of_word, _words(text))))


def query_terms(query: str) -> dict[int, str]:
    """Each distinct term, with the word that it stands for."""
    return {_hash(term): piece for word in _words(query) for piece, term in _pieces(word)}


def _words(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", text)))
    return list(_WORD.findall(text.casefold()))


@lru_cache(maxsize=100_000)
def _terms_of_word(word: str) -> tuple[int, ...]:
    return tuple(_hash(term) for _, term in _pieces(word))


def _pieces(word: str) -> Iterator[tuple[str, str]]:
    """The parts of a word, each with a term."""
    if _IS_UNSPACED.match(word):
        # Pairs of letters stand in for words. A Chinese character also means something by itself.
        letters = _LETTER.findall(word)
        alone = letters if len(letters) == 1 else _HAN.findall(word)
        yield from ((each, each) for each in [*alone, *map(str.__add__, letters, letters[1:])])
        return
    if len(parts := _PART.findall(word)) > 1:
        yield word, "".join(parts)  # `KX-2041/b` is also found as a whole, however it is punctuated.
    for part in parts:
        if part not in _STOP_WORDS:
            yield part, Stemmer("english", 0).stemWord(part)
            # The first letters serve as a stem in other languages.
            yield part, (part[:_PREFIX_LENGTH] if part[0].isalpha() else part) + "*"


def _hash(term: str) -> int:
    return crc32(term.encode()) >> 1
