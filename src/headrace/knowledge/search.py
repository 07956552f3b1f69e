"""A search: the index names candidates by words and by meaning, and these are ranked together."""

import asyncio
from itertools import accumulate

from headrace.knowledge.content import Labels, Owner
from headrace.knowledge.index.base import Index
from headrace.knowledge.index.catalog import IndexRow
from headrace.knowledge.index.vectors import Vectors, to_bytes
from headrace.knowledge.ranking import idf, rank
from headrace.knowledge.terms import query_terms
from headrace.knowledge.types import ExplainedPassage, Findings

_CANDIDATES = 100
_POSTINGS = 20_000
"""The most entries that are read to find candidates by words. Common words are left out of that, not of ranking."""
_TRIES = 3


async def search(
    index: Index, row: IndexRow, query: str, vector: Vectors, limit: int, filter: Labels, owner: Owner
) -> Findings:
    terms = query_terms(query)
    for _ in range(_TRIES):
        counts = await index.counts(list(terms))
        rare = {term: idf(row.passages, counts[term]) for term in _rarest(counts)}
        ids = await index.candidates(rare, to_bytes(vector[None])[0], filter, max(_CANDIDATES, 4 * limit))
        shared = await index.shared(list(ids))
        owned = await index.owned(owner, filter) if owner.customer else []
        best = await asyncio.to_thread(rank, terms, vector, row, counts, shared, owned, limit)
        passages = await index.passages([each.id for each in best])
        # Otherwise a document was replaced meanwhile, and its new text may be the answer.
        if len(shared) == len(ids) and len(passages) == len(best):
            break
    findings: Findings = {"passages": [], "rejected": []}
    for each in (each for each in best if each.id in passages):
        text, source, title, page = passages[each.id]
        passage: ExplainedPassage = {
            "text": text,
            "source": source,
            "title": title,
            "page": page,
            "score": round(each.score, 3),
            "words": round(each.words, 3),
            "meaning": round(each.meaning, 3),
            "matched": each.matched,
        }
        findings["passages" if each.is_relevant else "rejected"].append(passage)
    return findings


def _rarest(counts: dict[int, int]) -> list[int]:
    terms = sorted(counts, key=counts.__getitem__)
    totals = accumulate(counts[term] for term in terms)
    return [term for term, total in zip(terms, totals, strict=True) if total <= _POSTINGS]
