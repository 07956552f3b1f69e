"""Scores a message's vector for each intent, by kernel ridge regression on the examples' vectors.

A score is near 1 among an intent's examples, and falls to 0 among another's, or far from all of them. Scores do not
add up to 1, so a message can fit no intent, however few there are. docs/performance.md has the measurements.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_SHARPNESS = 3
"""An unrelated text, whose cosine is 0, weighs a twentieth of an equal one."""
_RIDGE = 0.1
_LOWEST_SCORE = 0.5
"""More for the intent than against it."""
_SHARE_OF_USUAL_SCORE = 0.8
"""Where an intent's examples are close together, a message has to be close too."""
_LOWEST_LEAD = 0.25
"""Half of the lowest score. On held-out messages among 77 intents, 97 to 98% of such matches were right."""
_CONFUSING_SCORE = 0.4


class Prediction(NamedTuple):
    intent: int
    score: float
    needed: float
    lead: float
    """Over the second intent."""
    nearest: list[int]
    """All examples, the nearest first."""

    @property
    def fits(self) -> bool:
        return self.score >= self.needed

    @property
    def is_clear(self) -> bool:
        return self.fits and self.lead >= _LOWEST_LEAD


class Classifier:
    def __init__(self, examples: Vectors, intents: Sequence[int]) -> None:
        """`intents` has the intent of each example. The vectors have length 1."""
        self._examples = examples
        self._intents, self._columns = np.unique(intents, return_inverse=True)
        targets = np.eye(len(self._intents), dtype=np.float32)[self._columns]
        inverse = np.linalg.inv(self._kernel(examples) + _RIDGE * np.eye(len(examples), dtype=np.float32))
        self._weights = inverse @ targets
        # What each example would score if it had been left out. For ridge regression that has a closed form.
        self._left_out = targets - self._weights / inverse.diagonal()[:, None]
        usual = [np.median(scores[own > 0]) for scores, own in zip(self._left_out.T, targets.T, strict=True)]
        self._needed = np.maximum(_LOWEST_SCORE, _SHARE_OF_USUAL_SCORE * np.array(usual))

    def predict(self, message: Vectors) -> Prediction:
        likeness = self._kernel(message)
        scores = likeness @ self._weights
        best = int(scores.argmax())
        return Prediction(
            int(self._intents[best]),
            float(scores[best]),
            float(self._needed[best]),
            float(scores[best] - np.delete(scores, best).max(initial=0)),
            np.argsort(-likeness).tolist(),
        )

    def confusions(self) -> Iterator[tuple[int, int]]:
        """Each example that the others would give to another intent, with the nearest example of that intent."""
        for example, scores in enumerate(self._left_out):
            if (best := scores.argmax()) != self._columns[example] and scores[best] >= _CONFUSING_SCORE:
                likeness = self._kernel(self._examples[example])
                yield example, int(np.where(self._columns == best, likeness, 0).argmax())

    def _kernel(self, vectors: Vectors) -> Vectors:
        return np.asarray(np.exp(_SHARPNESS * (vectors @ self._examples.T - 1)))
