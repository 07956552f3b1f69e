"""Reads `Set-Cookie`, and writes `Cookie`."""

import re
from collections.abc import Mapping

_BETWEEN_COOKIES = re.compile(r",\s*(?=[^\s=;,]+=)")
"""The comma in an `Expires` date has no name and equals sign after it."""


def split_set_cookie(joined: str) -> list[str]:
    """The lines of a repeated header that were joined with commas."""
    return _BETWEEN_COOKIES.split(joined)


def cookie_of(line: str) -> tuple[str, str]:
    """The name and value in one `Set-Cookie` line."""
    name, _, value = line.partition(";")[0].partition("=")
    return name.strip(), value.strip()


def write_cookies(cookies: Mapping[str, str]) -> str:
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


def add_cookies(header: str, cookies: Mapping[str, str]) -> str:
    """A `Cookie` header with these in place of any that have the same names."""
    return write_cookies(dict(cookie_of(each) for each in header.split(";") if each.strip()) | dict(cookies))
