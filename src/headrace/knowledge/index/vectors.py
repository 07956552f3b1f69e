"""The two compact forms of a vector: a byte for each number to rank by, and a bit for each to find candidates."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Ids = NDArray[np.int64]
_BLOCK = 32_768
"""How many codes are compared at a time, so that the work stays in the processor's cache."""


def to_bytes(vectors: Vectors) -> list[bytes]:
    scaled = vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True).clip(1e-12))
    return [row.tobytes() for row in scaled.round().astype(np.int8)]


def from_bytes(stored: Sequence[bytes]) -> Vectors:
    vectors = np.frombuffer(b"".join(stored), np.int8).reshape(len(stored), -1).astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]
    return vectors


def code_bits(dimensions: int) -> int:
    return -(-dimensions // 64) * 64


def code_of(stored: bytes) -> bytes:
    """The signs of the numbers. The more signs two vectors share, the smaller the angle between them."""
    signs = np.packbits(np.frombuffer(stored, np.int8) > 0).tobytes()
    return signs.ljust(code_bits(len(stored)) // 8, b"\0")


class Codes(NamedTuple):
    """The codes of an index, in memory. It never changes, so a thread can search it while the next is built."""

    ids: Ids
    """In rising order."""
    documents: Ids
    words: NDArray[np.uint64]
    """A column for each passage."""

    @classmethod
    def of(cls, ids: Ids, documents: Ids, codes: bytes, dimensions: int) -> Self:
        words = np.frombuffer(codes, np.uint64).reshape(-1, code_bits(dimensions) // 64)
        return cls(ids, documents, np.ascontiguousarray(words.T))

    def plus(self, later: Sequence["Codes"]) -> "Codes":
        return Codes(*(np.concatenate(parts, axis=-1) for parts in zip(self, *later, strict=True)))

    def of_documents(self, documents: Ids, *, invert: bool = False) -> "Codes":
        kept = np.isin(self.documents, documents, invert=invert)
        return Codes(self.ids[kept], self.documents[kept], self.words.compress(kept, axis=1))

    def nearest(self, code: bytes, count: int) -> Ids:
        if len(self.ids) <= count:
            return self.ids
        distances = np.zeros(len(self.ids), np.uint16)
        for start in range(0, len(self.ids), _BLOCK):
            block = distances[start : start + _BLOCK]
            for row, word in zip(self.words, np.frombuffer(code, np.uint64), strict=True):
                block += np.bitwise_count(row[start : start + _BLOCK] ^ word)
        # The first block bounds the distance of the nearest, which leaves few to sort.
        near = np.flatnonzero(distances <= np.partition(distances[:_BLOCK], count)[count])
        return self.ids[near[np.argsort(distances[near], kind="stable")[:count]]]
