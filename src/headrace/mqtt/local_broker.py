"""Starts whichever broker is installed, on a free loopback port, for trying things out."""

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

from headrace.errors import HeadraceError

_START_SECONDS = 20
_MOSQUITTO = "listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
_AMQTT = """
listeners: {{default: {{type: tcp, bind: "127.0.0.1:{port}"}}}}
plugins: {{amqtt.plugins.authentication.AnonymousAuthPlugin: {{allow_anonymous: true}}}}
"""


@asynccontextmanager
async def local_broker(folder: Path) -> AsyncIterator[str]:
    """Gives its URL. Its settings and log go in `folder`."""
    command, template = _installed()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings, log = folder / "broker.conf", folder / "broker.log"
    settings.write_text(template.format(port=port))
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "-c", settings],
            stdout=output,
            stderr=output,
            preexec_fn=None if sys.platform == "win32" else _outlast_ctrl_c,
        )
    try:
        for _ in range(_START_SECONDS * 20):
            if process.poll() is not None or _is_listening(port):
                break
            await asyncio.sleep(0.05)
        if not _is_listening(port):
            raise HeadraceError("unavailable", f"The broker did not start. {log.read_text()[-500:]}")
        yield f"mqtt://127.0.0.1:{port}" + ("?version=3.1.1" if template is _AMQTT else "")
    finally:
        process.kill()  # It keeps nothing.
        process.wait()


def _outlast_ctrl_c() -> None:
    """The runs that are finishing still need it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _installed() -> tuple[list[str], str]:
    # Packages put it in sbin, which is not on every user's path.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"])
    if mosquitto := shutil.which("mosquitto", path=path):
        return [mosquitto], _MOSQUITTO
    if find_spec("amqtt"):
        return [sys.executable, "-m", "amqtt.scripts.broker_script"], _AMQTT
    raise HeadraceError(
        "unavailable",
        'There is no broker to start. Install Mosquitto or "headrace[broker]", or set MQTT_URL to one that runs.',
    )


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
