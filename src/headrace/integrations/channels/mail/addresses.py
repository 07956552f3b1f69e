"""Mail addresses, in the one spelling that Headrace stores and sends to."""

import re
from email.utils import getaddresses
from typing import NamedTuple

import idna

_LOCAL_PART = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]{1,64}")
_LONGEST = 150
"""An address is part of its customer's id, which has a limit."""


class Person(NamedTuple):
    name: str
    address: str


def people_in(header: str) -> list[Person]:
    """Those in a list of addresses to whom a mail can be sent."""
    try:
        written = getaddresses([header[:900]])
    except RecursionError:  # Comments can nest.
        return []
    found = ((name, _normalized(address)) for name, address in written)
    return [Person(name, address) for name, address in found if address]


def one_person(text: str) -> Person | None:
    people = people_in(text) if text.isprintable() else []
    return people[0] if len(people) == 1 else None


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def _normalized(address: str) -> str | None:
    local, _, domain = address.rpartition("@")
    try:
        domain = idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        return None
    # A header's writer would decode "=?". Beyond ASCII, different letters can share a lower case.
    if not _LOCAL_PART.fullmatch(local) or "=?" in local or len(local) + len(domain) > _LONGEST:
        return None
    return f"{local.lower() if local.isascii() else local}@{domain}"
