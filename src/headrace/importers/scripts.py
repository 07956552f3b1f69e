"""Writes values and code as JavaScript that reads well in YAML."""

import json
import re
from typing import Any


def js(value: Any) -> str:
    """A literal. Lines of text stay lines, and a long whole number keeps its digits."""
    if isinstance(value, str) and "\n" in value.strip() and value.replace("\n", "").isprintable():
        return "`" + re.sub(r"[\\`]|\$(?=\{)", r"\\\g<0>", value) + "`"
    written = json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) >= 2**53:
        return f"{written}n"
    if isinstance(value, list | dict) and re.search(r'(?<![\d."])\d{16}|"__proto__"', written):
        return f"JSON.parse({json.dumps(written)})"
    return written


def tidy(code: str) -> str:
    """A script with the same meaning that YAML can show as a block of lines."""
    code = code.replace("\r\n", "\n").strip()
    if "`" not in code and "\\\n" not in code:  # Otherwise the white space may be part of a string.
        code = "\n".join(line.rstrip(" \t") for line in code.split("\n"))
        code = re.sub(r"(?m)^[ \t]+", lambda margin: margin[0].expandtabs(4), code)
    return code + "\n" * ("\n" in code or '"' in code)
