"""Loopback ports for servers that must be told their port, or that stop and start again on the same one.

Asking the system for a free port is not enough. While nothing listens on it, the system may give it to a test in
another process. So these come from below the system's own range, in blocks that each belong to one process.
"""

import atexit
import socket
from contextlib import suppress

_BLOCK = 100


def _unused_ports():
    for first in range(20_000, 32_000, _BLOCK):
        claim = socket.socket(
            type=socket.SOCK_DGRAM
        )  # Only one process can bind it, and it takes no TCP port.
        atexit.register(claim.close)
        try:
            claim.bind(("127.0.0.1", first))
        except OSError:
            continue
        for port in range(first, first + _BLOCK):
            with suppress(OSError):
                socket.create_server(("127.0.0.1", port)).close()
                yield port


_ports = _unused_ports()


def free_port():
    return next(_ports)
