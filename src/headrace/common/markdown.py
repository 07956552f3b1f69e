"""Puts text into Markdown so that it stays text."""

import re

_MARKUP = re.compile(r"[\\`*_~|\[\]()<>&]|^ *[#+=-]|(?<=\d)\.(?= )", re.MULTILINE)
"""Other punctuation is left alone, because some readers are shown the Markdown as it is."""


def escape(text: str) -> str:
    return _MARKUP.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", text)
