"""Turns text in any language into the terms by which it is found. Changing this needs a new `index.FORMAT`."""

import unicodedata
from array import array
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
_PIECE = regex.compile(r"[\p{L}\p{M}]+|\p{N}+")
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


def query_terms(query: str) -> dict[int, tuple[str, float]]:
    """Each term's word and weight. A word with two terms counts no more than a word with one."""
    terms: dict[int, tuple[str, float]] = {}
    for word in _words(query):
        for piece, hashes in _pieces(word):
            terms |= dict.fromkeys(hashes, (piece, 1 / len(hashes)))
    return terms


def _words(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", text)))
    return list(_WORD.findall(text.casefold()))


@lru_cache(maxsize=100_000)
def _terms_of_word(word: str) -> tuple[int, ...]:
    return tuple(term for _, hashes in _pieces(word) for term in hashes)


def _pieces(word: str) -> list[tuple[str, set[int]]]:
    if _IS_UNSPACED.match(word):
        # Pairs of letters stand in for words. A Chinese character also means something by itself.
        letters = regex.findall(r"\X", word)
        alone = letters if len(letters) == 1 else regex.findall(r"\p{Han}", word)
        return [(each, {_hash(each)}) for each in [*alone, *map(str.__add__, letters, letters[1:])]]
    parts = _PIECE.findall(word)
    # `KX-2041/b` is found by its parts, and as a whole however it is punctuated.
    whole = [(word, {_hash("".join(parts))})] if len(parts) > 1 else []
    return whole + [(part, _forms(part)) for part in parts if part not in _STOP_WORDS]


def _forms(word: str) -> set[int]:
    """The English stem, and the first letters, which serve as a stem in other languages."""
    if not word[0].isalpha():
        return {_hash(word)}
    return {_hash(Stemmer("english", 0).stemWord(word)), _hash(word[:_PREFIX_LENGTH])}


def _hash(term: str) -> int:
    return crc32(term.encode()) >> 1
