"""Ranks candidates by their words and their meaning together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.knowledge.index.base import Candidate
from headrace.knowledge.index.catalog import IndexRow
from headrace.knowledge.index.vectors import Vectors, from_bytes

_K1, _B = 1.2, 0.75
"""The usual constants of BM25."""
_FEEDBACK_PASSAGES = 3
_LEAST_WORDS, _LEAST_MEANING = 0.4, 0.25
"""A passage that reaches neither is not relevant."""


class Ranked(NamedTuple):
    id: int
    score: float
    words: float
    """BM25, where 1 is a passage of average length that has each of the query's words once."""
    meaning: float
    """Similarity, where 0 is an unrelated text and 1 is the same."""
    terms: list[int]
    """The query's terms that the passage has."""
    is_relevant: bool


def idf(passages: int, with_term: int) -> float:
    return math.log(1 + (max(passages - with_term, 0) + 0.5) / (with_term + 0.5))


def rank(
    weights: dict[int, float],
    vector: Vectors,
    index: IndexRow,
    counts: dict[int, int],
    shared: Sequence[Candidate],
    owned: Sequence[Candidate],
    limit: int,
) -> list[Ranked]:
    """The best candidates, with the relevant ones first. `index` and `counts` describe the shared passages."""
    if not (candidates := [*shared, *owned]):
        return []
    terms = np.array(sorted(weights), np.int32)
    lengths = np.array([len(each.terms) // 4 for each in candidates])
    frequencies = _frequencies(terms, candidates, lengths)

    own = slice(len(shared), None)
    passages, own_counts = index.passages + len(owned), (frequencies[own] > 0).sum(axis=0)
    average_length = max((index.terms + lengths[own].sum()) / max(passages, 1), 1)
    pairs = zip(terms.tolist(), own_counts, strict=True)
    rarity = np.array([weights[term] * idf(passages, counts.get(term, 0) + more) for term, more in pairs])
    saturation = _K1 * (1 - _B + _B * lengths / average_length)
    words = (frequencies * (_K1 + 1) / (frequencies + saturation[:, None])) @ rarity / (rarity.sum() or 1)

    vectors = from_bytes([each.vector for each in candidates])
    meaning = _similarity(vectors, vector, index.baseline)
    is_relevant = (words >= _LEAST_WORDS) | (meaning >= _LEAST_MEANING)

    # Pseudo-relevance feedback: the query moves towards the best passages, which finds those in other words.
    by_words = _scaled(words)
    first = np.argsort(-(by_words + _scaled(meaning)))[:_FEEDBACK_PASSAGES]
    moved = vector + vectors[first].sum(axis=0) / _FEEDBACK_PASSAGES
    scores = (by_words + _scaled(_similarity(vectors, moved, index.baseline))) / 2
    return [
        Ranked(
            candidates[n].id,
            float(scores[n]),
            float(words[n]),
            float(meaning[n]),
            terms[frequencies[n] > 0].tolist(),
            bool(is_relevant[n]),
        )
        for n in np.lexsort((-scores, ~is_relevant))[:limit]
    ]


def _frequencies(
    terms: NDArray[np.int32], candidates: Sequence[Candidate], lengths: NDArray[np.int64]
) -> NDArray[np.int64]:
    """How often each term occurs in each candidate."""
    all_terms = np.frombuffer(b"".join(each.terms for each in candidates), np.int32)
    hits = np.flatnonzero(np.isin(all_terms, terms))
    cells = np.searchsorted(lengths.cumsum(), hits, "right") * len(terms) + np.searchsorted(
        terms, all_terms[hits]
    )
    return np.bincount(cells, minlength=len(candidates) * len(terms)).reshape(len(candidates), len(terms))


def _similarity(vectors: Vectors, query: Vectors, baseline: float) -> Vectors:
    # Not a matrix product, for which BLAS would wake its threads.
    cosines = np.einsum("ij,j->i", vectors, query) / max(np.linalg.norm(query), 1e-12)
    return np.asarray((cosines - baseline) / (1 - baseline)).clip(0, 1)


def _scaled(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    return scores / max(float(scores.max()), 1e-9)
