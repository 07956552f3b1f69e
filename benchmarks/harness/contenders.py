"""Headrace and its peers. Each serves an app from benchmarks/apps, at the same paths."""

import asyncio
import json
import secrets
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import yaml

from benchmarks.harness import installs
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.installs import APPS
from benchmarks.harness.servers import Server

HEADRACE, NODE_RED, LANGGRAPH = "Headrace", "Node-RED", "LangGraph"


class Contender(Server):
    database: Path

    def __init__(self, *apps: str, **environment: str) -> None:
        super().__init__()
        self.environment |= environment
        for app in apps:
            self.add(app)

    def add(self, app: str) -> None:
        raise NotImplementedError

    async def expect_stored(self, runs: int, status: str = "completed") -> None:
        """Only Headrace promises to store its runs."""

    def database_mb(self) -> float:
        return sum(file.stat().st_size for file in self.database.parent.glob(f"{self.database.name}*")) / 1e6


class Headrace(Contender):
    name = HEADRACE

    def __init__(self, *apps: str, **environment: str) -> None:
        super().__init__(*apps, HEADRACE_TOKEN=secrets.token_urlsafe(32), **environment)
        self.database = self.folder / ".headrace" / "headrace.db"
        self.configure()

    def add(self, app: str) -> None:
        for file in (APPS / "headrace").glob(f"{app}.*"):
            self.write(f"{'tools' if file.suffix == '.py' else 'flows'}/{file.name}", file.read_text())

    def write(self, path: str, content: str | dict[str, Any]) -> Self:
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.write_text(content)
        else:
            file.write_text(yaml.safe_dump(content, sort_keys=False))
        return self

    def edit(self, flow: str, node: str, **settings: Any) -> Self:
        content = yaml.safe_load((self.folder / "flows" / f"{flow}.yaml").read_text())
        next(each for each in content["nodes"] if each["name"] == node).update(settings)
        return self.write(f"flows/{flow}.yaml", content)

    def configure(self, **settings: Any) -> Self:
        """Name the mock model and the broker, if there are any. All else keeps its default."""
        if url := self.environment.get("MOCK_URL"):
            provider = {"kind": "openai-compatible", "baseUrl": f"{url}/v1"}
            model = f"mock:{self.environment.get('MODEL', 'instant')}"
            settings = {"model": model, "providers": {"mock": provider}} | settings
        if port := self.environment.get("BROKER_PORT"):
            settings["brokers"] = {"default": {"url": f"mqtt://127.0.0.1:{port}"}}
        return self.write("headrace.yaml", settings)

    def command(self) -> Sequence[str | Path]:
        return [sys.executable, "-m", "headrace", "serve", "--port", str(self.port)]

    async def cli(self, *arguments: str) -> str:
        process = await asyncio.create_subprocess_exec(
            *self.pinned(sys.executable, "-m", "headrace", *arguments),
            cwd=self.folder,
            env=self.environment,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await process.communicate())[0].decode()
        if process.returncode:
            raise BenchmarkError(f"headrace {' '.join(arguments)} failed.\n{output[-2000:]}")
        return output

    async def api(self, method: str, path: str, **query: str) -> Any:
        headers = {"authorization": f"Bearer {self.environment['HEADRACE_TOKEN']}"}
        return await self.request(method, f"/api/{path}", params=query, headers=headers)

    async def deploy(self) -> None:
        deployment = await self.api("POST", "deploy")
        expect(deployment["problems"], [], "The deploy's problems")

    def query(self, sql: str, *parameters: object) -> Any:
        """One value, read from the database file and not from the server's memory."""
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute(sql, parameters).fetchone()[0]

    def stored(self, status: str = "completed") -> int:
        return int(self.query("SELECT COUNT(*) FROM runs WHERE status = ?", status))

    async def expect_stored(self, runs: int, status: str = "completed") -> None:
        if (stored := self.stored(status)) < runs:
            raise BenchmarkError(f"Headrace answered {runs:,} times, but stored {stored:,} {status} runs.")


class NodeRed(Contender):
    name = NODE_RED

    def __init__(self, *apps: str, **environment: str) -> None:
        self.nodes: list[dict[str, Any]] = [{"id": "flow", "type": "tab"}]
        super().__init__("health", *apps, NODE_ENV="production", **environment)

    def add(self, app: str) -> None:
        self.nodes += yaml.safe_load((APPS / "node-red" / f"{app}.yaml").read_text())

    def command(self) -> Sequence[str | Path]:
        # Node-RED takes a node without a place on the canvas for a configuration node.
        placed = [node | {"z": "flow", "x": 0, "y": 0} if "wires" in node else node for node in self.nodes]
        (self.folder / "flows.json").write_text(json.dumps(placed))
        options = ["--no-telemetry", "-D", "uiHost=127.0.0.1", "--port", str(self.port), "--userDir"]
        return [installs.node(), installs.node_red(), *options, self.folder, "flows.json"]


class LangGraph(Contender):
    name = LANGGRAPH

    def __init__(self, app: str, **environment: str) -> None:
        super().__init__(app, LANGSMITH_TRACING="false", **environment)
        self.database = self.folder / "checkpoints.db"

    def add(self, app: str) -> None:
        self._app = app

    def command(self) -> Sequence[str | Path]:
        options = ["--app-dir", str(APPS / "langgraph"), "--port", str(self.port), "--no-access-log"]
        return [installs.langgraph_python(), "-m", "uvicorn", *options, f"{self._app}:app"]
