"""A real PostgreSQL and a real Temporal, on free loopback ports. scripts/install-programs installs both."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.ports import free_port

_SEARCHED = [
    Path(__file__).parents[2] / ".venv/programs/bin",
    *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1],
]
_START_SECONDS = 120


def program(name, *first_folders):
    found = shutil.which(
        name, path=os.pathsep.join([*map(str, [*first_folders, *_SEARCHED]), os.environ["PATH"]])
    )
    assert found, f"{name} is not installed. Run scripts/install-programs."
    return found


class Service:
    """It keeps its port and its data across `kill` and `start`."""

    user = None
    fatal_signal = signal.SIGKILL

    def __enter__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="headrace-"))
        self.log = self.folder / "log"
        if self.user:
            shutil.chown(self.folder, self.user)
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self): ...

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, user=self.user, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_SECONDS
        while subprocess.run(self.probe(), capture_output=True).returncode:
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def kill(self):
        self.process.send_signal(self.fatal_signal)
        self.process.wait()

    def restart(self, after=1):
        self.kill()
        time.sleep(after)
        self.start()


class Postgres(Service):
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    fatal_signal = signal.SIGQUIT  # All its processes stop at once, and the next start recovers from the log.
    folders = ()
    password = "tests-only/pass"
    settings = ("fsync=off",)  # What a killed process has written is safe without it.

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        options = ["-D", "data", "-U", "headrace", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [program("initdb", *self.folders), *options, "--pwfile=password", "--auth=scram-sha-256"],
            cwd=self.folder,
            user=self.user,
            check=True,
            capture_output=True,
        )

    def command(self):
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "max_connections=200",
            *self.settings,
        ]
        return [
            program("postgres", *self.folders),
            "-D",
            "data",
            "-p",
            str(self.port),
            *(f"--{each}" for each in settings),
        ]

    def probe(self):
        return [program("pg_isready"), "-d", self.url]

    @property
    def url(self):
        return f"postgresql://headrace:{self.password.replace('/', '%2F')}@127.0.0.1:{self.port}/postgres"

    def query(self, sql):
        return subprocess.check_output([program("psql"), "-XqAt", self.url, "-c", sql], text=True)

    def empty_database(self):
        self.query("SET client_min_messages = error; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url


class Pgvector(Postgres):
    folders = (Path(__file__).parents[2] / ".venv/pgvector/bin",)


class Temporal(Service):
    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        options = [
            "--headless",
            "--ip",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--db-filename",
            "temporal.db",
            "--dynamic-config-value=matching.enableFairness=true",
        ]
        pragmas = ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=NORMAL"]
        return [program("temporal"), "server", "start-dev", *options, *pragmas]

    def probe(self):
        return [
            program("temporal"),
            "workflow",
            "count",
            "--address",
            self.address,
            "--command-timeout",
            "5s",
        ]
