"""Starts and stops the process that runs a local model."""

import asyncio
import json
import logging
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path

from headrace.common.errors import HeadraceError
from headrace.common.extras import require_extra
from headrace.llm.providers.catalog import Endpoint


class LocalModel:
    def __init__(self, provider: str, model_id: str) -> None:
        self._provider = provider
        self._model_id = model_id
        self._process: Process | None = None
        self._endpoint: Endpoint | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> Endpoint:
        """Start the process if needed, and return its endpoint once it is ready.

        A process that has died is replaced.
        """
        async with self._starting:
            if self._process is None or self._process.returncode is not None:
                await self.aclose()
                self._process = await self._spawn()
            # If a caller is cancelled, the process keeps loading, and the next caller waits for it.
            self._endpoint = self._endpoint or await self._until_ready(self._process)
            return self._endpoint

    async def aclose(self) -> None:
        process, self._process, self._endpoint = self._process, None, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate(b"")

    async def _spawn(self) -> Process:
        _require_extra()
        logging.getLogger("headrace").info("Loading the local model %s.", self._model_id)
        arguments = ["-P", "-m", f"{__package__}.local_server", self._model_id]
        # A new session keeps Ctrl-C from reaching the process. It exits when its stdin closes.
        return await asyncio.create_subprocess_exec(
            sys.executable, *arguments, stdin=PIPE, stdout=PIPE, start_new_session=True
        )

    async def _until_ready(self, process: Process) -> Endpoint:
        assert process.stdout
        line = await process.stdout.readline()
        report = json.loads(line) if line else {"error": "Its process died, perhaps for lack of memory."}
        if "error" in report:
            await self.aclose()
            message = f'The local model "{self._model_id}" did not start. {report["error"]}'
            raise HeadraceError(report.get("code", "model_unavailable"), message)
        return Endpoint(self._provider, "local", f"http://127.0.0.1:{report['port']}/v1", report["key"])


def downloaded_models() -> list[str]:
    _require_extra()
    from huggingface_hub import scan_cache_dir
    from huggingface_hub.errors import CacheNotFound

    try:
        return sorted(repo.repo_id for repo in scan_cache_dir().repos if repo.repo_type == "model")
    except CacheNotFound:
        return []


def is_downloaded(model_id: str) -> bool:
    return Path(model_id).expanduser().is_dir() or model_id in downloaded_models()


def _require_extra() -> None:
    require_extra("local", "A local model", "mistralrs", "huggingface_hub")
