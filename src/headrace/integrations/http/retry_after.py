"""Reads the `Retry-After` header."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

LONGEST = 3600
"""A longer wait is cut to this, so that one odd header cannot hold a run and its session for days."""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait in seconds. A date is compared with the server's own clock, if the response has a Date header."""
    given = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given):
        return min(float(given), LONGEST)
    if (until := _timestamp(given)) is None:
        return None
    return min(max(until - (_timestamp(headers.get("date", "")) or time.time()), 0), LONGEST)


def _timestamp(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
