"""How many connections a server takes, which depends on how many files the process may open."""

import sys
from contextlib import suppress

MOST_CONNECTIONS = 10_000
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


def most_connections() -> int:
    """Half of the files are left for the database, and for the connections that runs open."""
    if sys.platform != "win32":
        import resource

        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != resource.RLIM_INFINITY:
            return min(MOST_CONNECTIONS, soft // 2)
    return MOST_CONNECTIONS
