"""Text that is safe to show on a terminal."""

import re


def printable(text: str) -> str:
    """Remove the control codes that would let a user's text drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
