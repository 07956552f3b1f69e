"""A project's `.headrace` folder, which one process at a time may run flows from."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from headrace.common.errors import HeadraceError
from headrace.security.keys import write_private

_WAIT_FOR_A_COMMAND = 5


class Server(NamedTuple):
    url: str
    token: str
    pid: int


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "headrace.db"
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not (path / ".gitignore").exists():
            (path / ".gitignore").write_text("*\n")
        self._announcement = path / "server.json"
        self._lock = FileLock(path / "lock", thread_local=False)

    def other_databases(self) -> list[Path]:
        """The database of shadow mode, and the one that is left after a move to a cluster."""
        return sorted(path for path in self.path.rglob("headrace*.db") if path != self.database)

    def lock(self) -> None:
        """Lock the folder. The operating system releases the lock however the process ends."""
        if not self._try_lock(0) and (self.server() or not self._try_lock(_WAIT_FOR_A_COMMAND)):
            server = self.server()
            holder = f"A server (process {server.pid}) at {server.url}" if server else "Another process"
            raise HeadraceError("in_use", f"{holder} is already using {self.path}. Stop it first.")
        self._announcement.unlink(missing_ok=True)

    def unlock(self) -> None:
        if self._lock.is_locked:
            self._announcement.unlink(missing_ok=True)
            self._lock.release()

    def announce(self, url: str, token: str) -> None:
        """Write the file from which command-line commands learn this server's address."""
        write_private(self._announcement, json.dumps(Server(url, token, os.getpid())._asdict()))

    def server(self) -> Server | None:
        """The server that is running on this data, if any."""
        try:
            server = Server(**json.loads(self._announcement.read_bytes()))
        except FileNotFoundError:
            return None
        if not self._try_lock(0):
            return server
        self.unlock()
        return None

    def _try_lock(self, seconds: float) -> bool:
        try:
            self._lock.acquire(timeout=seconds)
        except Timeout:
            return False
        return True
