"""Fills a collection with made-up passages and random vectors, or searches it. Only queries use the real model."""

import sys
import time
from statistics import median

import numpy as np
import uvloop
from measuring import DIMENSIONS, PROJECT, report

from headrace import Agent
from headrace.knowledge.content import EVERYONE, Content, Entry, Key, Piece
from headrace.knowledge.service import Knowledge
from headrace.knowledge.terms import terms_of

VOCABULARY, PASSAGE_WORDS, QUESTION_WORDS, PASSAGES_PER_DOCUMENT, SEARCHES = 200_000, 80, 8, 1000, 300
random = np.random.default_rng(0)
LETTERS = random.integers(97, 123, (VOCABULARY, 10), np.uint8)
LETTERS[np.arange(10) >= random.integers(4, 11, (VOCABULARY, 1))] = 0
WORDS = LETTERS.view("S10").ravel()


def ranks(count: int, length: int) -> np.ndarray:
    """The words follow Zipf's law, as those of a language do."""
    return (VOCABULARY ** random.random((count, length))).astype(int)


def texts(ranks: np.ndarray) -> list[str]:
    return [b" ".join(words).decode() for words in WORDS[ranks].tolist()]


class RandomEmbedder:
    async def embed(self, texts, purpose="query"):
        return random.standard_normal((len(texts), DIMENSIONS), np.float32) / DIMENSIONS**0.5


class MadeUp:
    origin = "knowledge/documents"

    async def entries(self, versions, reader, progress):
        # Each word is analysed once, which halves the time that filling takes. A stop word has no terms.
        terms = np.array([terms_of(word.decode()) or [0, 0] for word in WORDS], np.int32)
        for number in range(int(sys.argv[3]) // PASSAGES_PER_DOCUMENT):
            words = ranks(PASSAGES_PER_DOCUMENT, PASSAGE_WORDS)
            pieces = [
                Piece(text, None, row.tobytes()) for text, row in zip(texts(words), terms[words], strict=True)
            ]
            yield Entry(Key(self.origin, f"{number}.txt"), "", Content(pieces=pieces))


async def main() -> None:
    async with Agent.open(PROJECT, mode="command") as agent:
        collection = await agent.engine.service(Knowledge).collection("documents")

        async def seconds_to_search(question: str) -> float:
            began = time.process_time()
            await collection.search(question, 5, {}, EVERYONE)
            return time.process_time() - began

        if sys.argv[2] == "fill":
            collection.embedder = RandomEmbedder()
            await collection.sync([MadeUp()])
            report()
            return
        await collection.embedder.embed(["Load the model."])
        first = await seconds_to_search("Load the codes.")
        whole = sorted([await seconds_to_search(each) for each in texts(ranks(SEARCHES, QUESTION_WORDS))])
        collection.embedder = RandomEmbedder()
        bare = [await seconds_to_search(each) for each in texts(ranks(SEARCHES, QUESTION_WORDS))]
        report(first=first, median=median(whole), p99=whole[SEARCHES * 99 // 100], bare=median(bare))


uvloop.run(main())
