"""Matches a message with the examples of one output's edges."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from headrace.common.errors import HeadraceError
from headrace.engine.backend import Backend
from headrace.flow.node import Routes
from headrace.intents.texts import MODEL, can_embed, has_negation, normalised
from headrace.knowledge.embeddings import Embedder, Embedders

if TYPE_CHECKING:
    from headrace.intents.classifier import Classifier, Prediction

_NEAREST = 6
_SECONDS_BETWEEN_LOADS = 60
"""After the model has failed to load, messages do not each wait for another download."""


class Example(NamedTuple):
    edge: int
    """The edge's place in `Routes.prompted`."""
    text: str


class Match(TypedDict):
    edge: int | None
    """The edge that the message clearly matches."""
    reason: str
    nearest: list[tuple[int, str]]
    """The examples that are most like the message, as plain tuples, which can be stored."""


def examples_of(routes: Routes) -> tuple[Example, ...]:
    return tuple(
        Example(number, text)
        for number, (_, edge) in enumerate(routes.prompted)
        for text in edge.settings.examples or ()
    )


def no_match(reason: str) -> Match:
    return {"edge": None, "reason": reason, "nearest": []}


def _plain(examples: list[Example]) -> list[tuple[int, str]]:
    return [(each.edge, each.text) for each in examples]


class Matcher:
    def __init__(self, examples: tuple[Example, ...], embedders: Embedders) -> None:
        self._embedders = embedders
        self._examples = [each for each in examples if can_embed(each.text)]
        self._by_text: dict[str, dict[int, Example]] = {}
        for example in examples:
            self._by_text.setdefault(normalised(example.text), {})[example.edge] = example
        self._edges_with_negation = {each.edge for each in examples if has_negation(each.text)}
        self._classifier: Classifier | None = None
        self._training = asyncio.Lock()
        self._failure, self._failed_at = "", 0.0

    async def match(self, message: str) -> Match:
        equal = [*self._by_text.get(normalised(message), {}).values()]
        if len(equal) > 1:
            return {
                "edge": None,
                "reason": "The message is an example of several edges.",
                "nearest": _plain(equal),
            }
        classifier = await self.train() if can_embed(message) else None
        prediction = classifier and classifier.predict((await self._embedder.embed([message]))[0])
        nearest = [self._examples[each] for each in prediction.nearest[:_NEAREST]] if prediction else []
        if equal:
            return {"edge": equal[0].edge, "reason": "The message is an example.", "nearest": _plain(nearest)}
        if not prediction:
            return no_match(self._failure or "The message is too long to compare, or not in Latin letters.")
        figures = f"score {prediction.score:.2f}, needed {prediction.needed:.2f}, lead {prediction.lead:.2f}"
        doubt = self._doubt(message, prediction)
        finding = doubt or "clearly fits one edge"
        reason = f'The message {finding} ({figures}). The nearest example is "{nearest[0].text}".'
        return {"edge": None if doubt else prediction.intent, "reason": reason, "nearest": _plain(nearest)}

    def _doubt(self, message: str, prediction: "Prediction") -> str | None:
        """Why the match is not clear, if it is not."""
        if not prediction.is_clear:
            return "fits two edges" if prediction.fits else "fits no edge"
        if has_negation(message) and prediction.intent not in self._edges_with_negation:
            return "has a negation, and the examples that it fits have none"
        return None

    async def train(self) -> "Classifier | None":
        """The classifier, unless the embedding model cannot be loaded. A language model can still route then."""
        async with self._training:
            is_resting = self._failure and time.monotonic() < self._failed_at + _SECONDS_BETWEEN_LOADS
            if self._examples and not (self._classifier or is_resting):
                try:
                    self._classifier, self._failure = await self._fit(), ""
                except HeadraceError as error:
                    self._failure = f"The examples cannot be compared. {error.message}"
                    self._failed_at = time.monotonic()
                    logging.getLogger("headrace").warning("%s", self._failure)
            return self._classifier

    async def _fit(self) -> "Classifier":
        # This model embeds both purposes alike. As documents, the examples do not hold up other messages.
        vectors = await self._embedder.embed([each.text for each in self._examples], "document")
        from headrace.intents.classifier import Classifier

        return await asyncio.to_thread(Classifier, vectors, [each.edge for each in self._examples])

    @property
    def _embedder(self) -> Embedder:
        return self._embedders.get(f"local:{MODEL}")


class Matchers:
    """One matcher for each set of examples. A deploy that does not change them keeps it."""

    def __init__(self, engine: Backend) -> None:
        self._embedders = engine.service(Embedders)
        self._latest: dict[tuple[str, str], tuple[Routes, tuple[Example, ...], Matcher]] = {}

    def get(self, node_id: str, port: str, routes: Routes) -> Matcher:
        known = self._latest.get((node_id, port))
        if known is None or known[0] is not routes:
            examples = examples_of(routes)
            matcher = known[2] if known and known[1] == examples else Matcher(examples, self._embedders)
            known = self._latest[node_id, port] = routes, examples, matcher
        return known[2]

    async def close(self) -> None:
        """The embedding model belongs to `Embedders`."""
