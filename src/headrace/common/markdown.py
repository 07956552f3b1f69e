"""Puts text into Markdown so that it stays text."""

import re

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def escape(text: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", text)
