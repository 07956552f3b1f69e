"""How many connections a server takes, which depends on how many files the process may open."""

import sys
from contextlib import suppress

MOST_CONNECTIONS = 10_000
MOST_STREAMS = 30_000
"""Idle event streams, such as those of chat widgets. They are counted apart, so they leave room for requests."""
_WANTED_FILES = 65_536
_MOST_FILES_ON_MACOS = 10_240


def raise_open_files_limit() -> None:
    """The usual soft limit is 1,024, and a process may raise its own up to the hard limit."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MOST_FILES_ON_MACOS if sys.platform == "darwin" else _WANTED_FILES
        if soft != resource.RLIM_INFINITY and soft < wanted:
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            with suppress(ValueError, OSError):  # A sandbox may forbid it. Fewer connections are taken then.
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def most_connections(streams: int = 0) -> int:
    """Half of the files, beside this many streams. A quarter is always left for the database and for runs."""
    files = _most_files()
    return min(MOST_CONNECTIONS, files // 2, files * 3 // 4 - streams)


def most_streams() -> int:
    return min(MOST_STREAMS, _most_files() * 3 // 5)


def _most_files() -> int:
    if sys.platform != "win32":
        import resource

        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != resource.RLIM_INFINITY:
            return soft
    return _WANTED_FILES
