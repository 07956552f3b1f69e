"""Reads `Set-Cookie`, and writes `Cookie`."""

import re
from collections.abc import Mapping

_BETWEEN_PARTS = re.compile(r";|,\s+(?=[^\s=;,]+=)")
"""Matches the separators in `Set-Cookie` text. Repeated headers are joined with a comma. The comma in an
`Expires` date does not match, because no name and equals sign follow it.
"""
_SURELY_AN_ATTRIBUTE = re.compile(r"(?i);\s*(path=/|expires=\w+,|max-age=|samesite=|httponly|secure\b(?!=))")
_ATTRIBUTES = ("path", "domain", "expires", "max-age", "samesite", "priority", "version", "comment")


def cookie_of(line: str) -> tuple[str, str]:
    """The name and value in one `Set-Cookie` line."""
    name, _, value = line.partition(";")[0].partition("=")
    return name.strip(), value.strip()


def without_attributes(header: str) -> str:
    """Make a `Cookie` header from the text of `Set-Cookie` lines.

    All attributes are removed, also flags such as `Secure`.
    """
    if not _SURELY_AN_ATTRIBUTE.search(header):  # A cookie may itself be named "version".
        return header
    parts = (part.strip() for part in _BETWEEN_PARTS.split(header))
    return "; ".join(part for part in parts if "=" in part and cookie_of(part)[0].lower() not in _ATTRIBUTES)


def add_cookies(header: str, cookies: Mapping[str, str]) -> str:
    """Add cookies to a `Cookie` header, replacing any that have the same names."""
    merged = dict(cookie_of(each) for each in header.split(";") if each.strip()) | dict(cookies)
    return "; ".join(f"{name}={value}" for name, value in merged.items())
