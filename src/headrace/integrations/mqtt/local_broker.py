"""Starts whichever broker is installed, on a loopback port, for trying things out."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

from headrace.common.errors import HeadraceError
from headrace.common.extras import how_to_add
from headrace.integrations.mqtt.address import Address

_START_SECONDS = 20
_MOSQUITTO = "listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
_AMQTT = """
listeners: {{default: {{type: tcp, bind: "127.0.0.1:{port}"}}}}
plugins: {{amqtt.plugins.authentication.AnonymousAuthPlugin: {{allow_anonymous: true}}}}
"""


@asynccontextmanager
async def local_broker(port: int, folder: Path) -> AsyncIterator[None]:
    """Run a broker for the duration of the context. Its settings and log are written to `folder`."""
    command, template = _installed()
    settings, log = folder / f"broker-{port}.conf", folder / f"broker-{port}.log"
    settings.write_text(template.format(port=port))
    with log.open("w") as output:
        process = _start([*command, "-c", str(settings)], output)
    try:
        for _ in range(_START_SECONDS * 20):
            if process.poll() is not None or _is_listening(port):
                break
            await asyncio.sleep(0.05)
        if not _is_listening(port):
            raise HeadraceError("unavailable", f"The broker did not start. {log.read_text()[-500:]}")
        yield
    finally:
        process.kill()  # The broker stores nothing, so it needs no clean shutdown.
        process.wait()


def is_missing(address: Address) -> bool:
    """Whether the address is a local one without TLS, and no broker listens there."""
    is_local = address.host in ("127.0.0.1", "localhost") and not address.is_secure
    return is_local and not _is_listening(address.port)


def _start(command: list[str], output: TextIO) -> "subprocess.Popen[bytes]":
    """Start the broker so that Ctrl+C does not reach it, because the runs that are finishing still need it."""
    apart: dict[str, Any]
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        apart = {"preexec_fn": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})}
    return subprocess.Popen(command, stdout=output, stderr=output, **apart)


def _installed() -> tuple[list[str], str]:
    # Packages install Mosquitto in sbin, which is not on every user's PATH.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"])
    if mosquitto := shutil.which("mosquitto", path=path):
        return [mosquitto], _MOSQUITTO
    if find_spec("amqtt"):
        return [sys.executable, "-m", "amqtt.scripts.broker_script"], _AMQTT
    remedy = (
        f'Name one in headrace.yaml, install Mosquitto, or add the "broker" extra. {how_to_add("broker")}'
    )
    raise HeadraceError("unavailable", f"There is no broker to start. {remedy}")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
