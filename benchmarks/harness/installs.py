"""Finds the programs that the benchmarks need, and installs the peers into the cache folder."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.harness.errors import BenchmarkError

ROOT = Path(__file__).resolve().parents[2]
APPS = ROOT / "benchmarks" / "apps"
CACHE = ROOT / "benchmarks" / ".cache"
NODE = "24"
NODE_RED = "5.0.7"
LANGGRAPH = "1.3.6"
_LANGGRAPH_PACKAGES = (
    f"langgraph=={LANGGRAPH}",
    "langgraph-checkpoint-sqlite==3.2.0",
    "langchain-openai==1.8.11",
    "starlette==1.11.2",
    "uvicorn==0.58.0",
    "uvloop==0.24.0",
    "httptools==0.9.0",
)
_RETRIEVAL_PACKAGES = (
    "langchain-core==1.9.8",
    "langchain-community==0.4.2",
    "langchain-text-splitters==1.2.0",
    "llama-index-core==0.14.26",
    "llama-index-embeddings-fastembed==0.7.0",
    "fastembed==0.10.1",
    "faiss-cpu==1.16.1",
)
_REMEDIES = {
    "wrk": "Install it with: apt-get install wrk",
    "mosquitto": "Install it with: apt-get install mosquitto",
    "taskset": "The benchmarks need Linux, with util-linux.",
    "micromamba": f"Install it, or put Node {NODE} or later on PATH.",
    "npm": "Install Node.js with npm.",
}


def cache_folder(name: str) -> Path:
    (CACHE / name).mkdir(parents=True, exist_ok=True)
    (CACHE / ".gitignore").write_text("*\n")
    return CACHE / name


def program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise BenchmarkError(f"{name} is missing. {_REMEDIES[name]}")


@cache
def node() -> Path:
    if own := shutil.which("node"):
        version = subprocess.check_output([own, "--print", "parseInt(process.versions.node)"])
        if int(version) >= int(NODE):
            return Path(own)
    folder = CACHE / "node"
    if not (folder / "bin" / "node").exists():
        _install(program("micromamba"), "create", "-y", "-p", folder, "-c", "conda-forge", f"nodejs={NODE}")
    return folder / "bin" / "node"


@cache
def node_red() -> Path:
    """Its start script."""
    folder = cache_folder(f"node-red-{NODE_RED}")
    if not (folder / "installed").exists():
        flags = ("--prefix", folder, "--no-package-lock", "--no-audit", "--no-fund")
        path = f"{node().parent}{os.pathsep}{os.environ['PATH']}"
        _install(program("npm"), "install", *flags, f"node-red@{NODE_RED}", PATH=path)
        (folder / "installed").touch()
    return folder / "node_modules" / "node-red" / "red.js"


@cache
def langgraph_python() -> Path:
    return _python_with(f"langgraph-{LANGGRAPH}", _LANGGRAPH_PACKAGES)


@cache
def retrieval_python() -> Path:
    return _python_with("retrieval", _RETRIEVAL_PACKAGES)


def _python_with(name: str, packages: tuple[str, ...]) -> Path:
    folder = cache_folder(name)
    if not (folder / "installed").exists():
        _install(sys.executable, "-m", "venv", folder)
        _install(folder / "bin" / "python", "-m", "pip", "install", *packages)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def _install(*command: str | Path, **environment: str) -> None:
    print("Installing:", *command, file=sys.stderr)
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"The install failed.\n{done.stderr[-2000:]}")
