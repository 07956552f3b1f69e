"""Ranks candidates by their words and their meaning together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.knowledge.index.base import Candidate
from headrace.knowledge.index.catalog import IndexRow
from headrace.knowledge.index.vectors import Vectors, from_bytes

Scores = NDArray[np.floating]
_K1, _B = 1.2, 0.75
"""The usual constants of BM25."""
_FEEDBACK_PASSAGES = 3
_CONVINCING_MEANING = 0.25
"""This makes a passage relevant by itself, as having all of the words does. Parts of the two add up."""


class Ranked(NamedTuple):
    id: int
    score: float
    words: float
    """The share of the query's terms that the passage has. Rare ones count for more."""
    meaning: float
    """Similarity, where 0 is an unrelated text and 1 is the same."""
    matched: list[str]
    """The query's words that the passage has."""
    is_relevant: bool


def idf(passages: int, with_term: int) -> float:
    return math.log(1 + (max(passages - with_term, 0) + 0.5) / (with_term + 0.5))


def rank(
    query: dict[int, str],
    vector: Vectors,
    index: IndexRow,
    counts: dict[int, int],
    shared: Sequence[Candidate],
    owned: Sequence[Candidate],
    limit: int,
) -> list[Ranked]:
    """The best candidates. `index` and `counts` describe the shared passages."""
    if not (candidates := [*shared, *owned]):
        return []
    terms = np.array(sorted(query), np.int32)
    lengths = np.array([len(each.terms) // 4 for each in candidates])
    frequencies = _frequencies(terms, candidates, lengths)

    own = slice(len(shared), None)
    passages, own_counts = index.passages + len(owned), (frequencies[own] > 0).sum(axis=0)
    average_length = max((index.terms + lengths[own].sum()) / max(passages, 1), 1)
    pairs = zip(terms.tolist(), own_counts, strict=True)
    rarity = np.array([idf(passages, counts.get(term, 0) + more) for term, more in pairs])
    saturation = _K1 * (1 - _B + _B * lengths / average_length)
    bm25 = (frequencies / (frequencies + saturation[:, None])) @ rarity
    words = (frequencies > 0) @ rarity / (rarity.sum() or 1)

    vectors = from_bytes([each.vector for each in candidates])
    meaning = _similarity(vectors, vector, index.baseline)

    # Pseudo-relevance feedback: the query moves towards the best passages, which finds those in other words.
    by_words = _scaled(bm25)
    first = np.argsort(-(by_words + _scaled(meaning)))[:_FEEDBACK_PASSAGES]
    moved = vector + vectors[first].sum(axis=0) / _FEEDBACK_PASSAGES
    scores = (by_words + _scaled(_similarity(vectors, moved, index.baseline))) / 2
    # Whatever ranks above a convincing passage is relevant too.
    is_convincing = words + meaning / _CONVINCING_MEANING >= 0.999
    is_relevant = scores >= scores[is_convincing].min(initial=np.inf)
    return [
        Ranked(
            candidates[n].id,
            float(scores[n]),
            float(words[n]),
            float(meaning[n]),
            _words_of(query, set(terms[frequencies[n] > 0].tolist())),
            bool(is_relevant[n]),
        )
        for n in np.argsort(-scores, kind="stable")[:limit]
    ]


def _words_of(query: dict[int, str], terms: set[int]) -> list[str]:
    return list(dict.fromkeys(word for term, word in query.items() if term in terms))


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


def _scaled(scores: Scores) -> Scores:
    return scores / max(float(scores.max()), 1e-9)
