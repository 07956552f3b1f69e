import asyncio
import inspect
import os
import shutil
import ssl
import textwrap
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from aiohttp import web
from hypothesis import settings

from headrace import Agent
from headrace.project.folder import Project
from headrace.server.http import serving
from tests.api_schema import checked
from tests.mock_models import MockModels
from tests.mosquitto import mosquitto  # noqa: F401
from tests.processes import Server, command, until

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("quick")

SLOW_FOLDERS = [Path(__file__).with_name(name) for name in ("browser", "cluster", "editor")]


def pytest_itemcollected(item):
    if item.path.parent in SLOW_FOLDERS:
        item.add_marker(pytest.mark.slow)


def pytest_xdist_auto_num_workers():
    """Two for each core, because the tests wait for about half of their time."""
    return min(2 * (os.cpu_count() or 1), 8)


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    """No test can reach a hosted model, or the user's own master key, by accident."""
    for name in (
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GEMINI_API_KEY",
        "AZURE_OPENAI_API_KEY",
        "HEADRACE_TOKEN",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HEADRACE_MASTER_KEY", "the master key of the tests")


@pytest.fixture
async def mock():
    async with MockModels() as models:
        yield models


@dataclass
class Arrival:
    method: str
    path: str
    query: object
    headers: object
    body: bytes


class Site:
    """A loopback web server that keeps what it receives. Set `answer` to a function of the request."""

    def __init__(self):
        self.received = []
        self.answer = lambda request: web.json_response({"ok": True})

    async def __aenter__(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self.address}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        body = await request.content.read()
        self.received.append(Arrival(request.method, request.raw_path, request.query, request.headers, body))
        answer = self.answer(request)
        return await answer if inspect.isawaitable(answer) else answer


@pytest.fixture
async def site():
    async with Site() as server:
        yield server


@pytest.fixture
async def other_site():
    async with Site() as server:
        yield server


class ToPort(httpx2.AsyncHTTPTransport):
    """Sends every request to one loopback port, so that an address stays valid when the project reopens."""

    def __init__(self, port):
        no_certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them is slow.
        super().__init__(verify=no_certificates, limits=httpx2.Limits(max_connections=None))
        self._port = port

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        return await super().handle_async_request(request)


class Workspace:
    """A project in a temporary folder, whose model is the mock."""

    is_mounted = False
    """Whether `http` calls `agent.asgi`, as a host application does, and not Headrace's own server."""

    def __init__(self, root, mock):
        self.root = root
        self.agent = None
        self._mock = mock
        self._open = AsyncExitStack()
        self._servers = []
        self.settings()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    def settings(self, more=""):
        provider = f'{{kind: openai-compatible, baseUrl: "{self._mock.url}/v1"}}'
        self.write(
            "headrace.yaml", f"model: mock:test\nproviders: {{mock: {provider}}}\n{textwrap.dedent(more)}"
        )

    def flow(self, text, name="main"):
        self.write(f"flows/{name}.yaml", text)

    def tools(self, text, name="tools"):
        imports = (
            "import asyncio, time\nfrom headrace import Context, Event, ToolResult, TriggerResult, on, tool\n"
        )
        self.write(f"tools/{name}.py", imports + textwrap.dedent(text))

    def problems(self):
        return [str(problem) for problem in Project(self.root).check()[1]]

    async def open(self, flow=None, *, expect_problems=False):
        """Open the project, after closing it if it is open. `self.http` then calls its server."""
        if flow:
            self.flow(flow)
        await self.close()
        self.agent = await self._open.enter_async_context(Agent.open(self.root))
        assert expect_problems or self.agent.deployment.ok, self.agent.deployment.problems
        if self.is_mounted:
            transport = httpx2.ASGITransport(self.agent.asgi)
        else:
            listener = self._open.enter_context(serving.listen("127.0.0.1", 0))
            await self._open.enter_async_context(serving.accepting(self.agent.asgi.handle, listener, grace=0))
            self.port = listener.getsockname()[1]
            transport = ToPort(self.port)
        client = httpx2.AsyncClient(transport=transport, base_url="http://localhost", timeout=None)
        self.http = await self._open.enter_async_context(client)
        return self.agent

    async def api(self, method, path, json=None, **query):
        headers = {"authorization": f"Bearer {self.agent.asgi.token}"}
        return checked(
            await self.http.request(method, f"/api{path}", json=json, params=query, headers=headers)
        )

    def engines(self):
        return [self.agent.engine]

    async def until_runs_in_memory(self, at_most):
        await until(lambda: sum(len(engine.dispatcher.live) for engine in self.engines()) <= at_most)

    async def crash(self):
        """Start again from what is on disk at this instant, as after a power cut."""
        saved = self.root / ".saved"
        await self.agent.database.backup(saved)
        self.agent.drain_seconds = 0
        await self.close()
        for path in self.root.glob(".headrace/headrace.db*"):
            path.unlink()
        shutil.move(saved, self.root / ".headrace/headrace.db")
        return await self.open()

    async def close(self):
        await self._open.aclose()

    async def serve(self, *arguments):
        """A real `headrace serve` process."""
        self._servers.append(server := Server(self.root, arguments))
        return await server.start()

    async def command(self, *arguments, stdin=""):
        return await command(self.root, *arguments, stdin=stdin)

    async def dispose(self):
        if self.agent:
            self.agent.drain_seconds = 0
        await self.close()
        await asyncio.gather(*(server.kill() for server in self._servers))


@pytest.fixture
async def project(tmp_path, mock):
    workspace = Workspace(tmp_path / "project", mock)
    yield workspace
    await workspace.dispose()
