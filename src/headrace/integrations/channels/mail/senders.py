"""Judges whether a mail really comes from its From address, by what the receiving server found (RFC 8601)."""

import re
from typing import NamedTuple

from headrace.integrations.channels.mail.addresses import domain_of
from headrace.integrations.channels.mail.reading import Mail

_TOKEN = re.compile(r'\\.|[()";]|[^\\()";]+')
_PAIR = re.compile(r"(?<![^ ])([\w.-]+)(?:/\d+)? ?= ?([^ ]+)")
_LOCAL_DELIVERY = re.compile(r"(from \S+ )?by \S+ with lmtps?a?\b")
_SIGNERS = {"dkim": ("header.d", "header.i"), "spf": ("smtp.mailfrom",)}


class _Result(NamedTuple):
    method: str
    verdict: str
    properties: dict[str, str]


def is_verified(mail: Mail, authserv_id: str | None) -> bool:
    if len(mail.all("from")) != 1 or len(mail.authors) != 1:
        return False
    domain, results = domain_of(mail.authors[0].address), _results(_trusted_header(mail, authserv_id))
    if dmarc := [each for each in results if each.method == "dmarc" and each.verdict in ("pass", "fail")]:
        return all(each.verdict == "pass" and _vouches(each, ("header.from",), domain) for each in dmarc)
    return any(
        each.verdict == "pass" and _vouches(each, _SIGNERS.get(each.method, ()), domain) for each in results
    )


def _trusted_header(mail: Mail, authserv_id: str | None) -> str:
    """Servers add headers at the top, so all that a sender wrote is below the first Received of an SMTP server.

    Some servers put their results below that line too. Only their name can tell those from a sender's.
    """
    for name, value in mail.headers:
        if name == "authentication-results":
            author = _clauses(value)[0].partition(" ")[0]
            return value if authserv_id is None or _is_within(author, authserv_id.lower()) else ""
        if name == "received" and authserv_id is None and not _LOCAL_DELIVERY.match(_clauses(value)[0]):
            break
    return ""


def _vouches(result: _Result, properties: tuple[str, ...], domain: str) -> bool:
    """A domain vouches for itself and those under it. Not for its parent, which may give names to anybody."""
    named = next(filter(None, map(result.properties.get, properties)), None)
    return named is not None and _is_within(domain, domain_of(named))


def _is_within(domain: str, parent: str) -> bool:
    return domain == parent or ("." in parent and domain.endswith(f".{parent}"))


def _results(header: str) -> list[_Result]:
    clauses = (_PAIR.findall(clause) for clause in _clauses(header))
    # Of two properties with one name the first counts, because the second may be inside a sender's text.
    return [_Result(pairs[0][0], pairs[0][1], dict(reversed(pairs))) for pairs in clauses if pairs]


def _clauses(header: str) -> list[str]:
    """The parts between semicolons. Comments go, and quoted text stays one word, since a sender may choose both."""
    clauses, depth, is_quoted = [""], 0, False
    for token in _TOKEN.findall(header[:10_000].lower()):
        if token == '"' and not depth:
            is_quoted = not is_quoted
        elif is_quoted:
            clauses[-1] += token.replace(" ", "_")
        elif token in "()":
            depth = depth + 1 if token == "(" else max(0, depth - 1)
            clauses[-1] += " "
        elif token == ";" and not depth:
            clauses.append("")
        elif not depth:
            clauses[-1] += token
    return [" ".join(clause.split()) for clause in clauses]
