"""What can be said of messages and examples without a model."""

import re
import unicodedata

from headrace.common import limits

MODEL = "Xenova/all-MiniLM-L6-v2"
"""The classifier's constants were measured with this embedding model."""
_END_OF_LATIN = "\u0250"
_NEGATION = re.compile(
    r"\b(no|not|never|cannot|\w+n['\u2019]t|(do|does|did|is|are|was|has|have|ca|wo|could|would)nt)\b"
)


def normalised(text: str) -> str:
    """The text without what makes no difference to its meaning: case, spacing, and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".! ")


def words_of(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w']+", normalised(text)))


def has_negation(text: str) -> bool:
    """The embedding model hardly sees one: to it, "Do not cancel" is much like "Cancel"."""
    return bool(_NEGATION.search(normalised(text)))


def can_embed(text: str) -> bool:
    """The model knows Latin letters. To it, all of Thai is one word, and so are all emoji."""
    if len(text) > limits.EXAMPLE_LENGTH:
        return False
    letters = [each for each in text if each.isalpha()]
    return 2 * sum(each >= _END_OF_LATIN for each in letters) < len(letters)
