"""Imports a project's tools folder. A file that fails is reported, and the others still load."""

import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.problems import Problem
from headrace.tools.events import Event

if TYPE_CHECKING:
    from headrace.tools.definition import Tool

_TRIGGER_EVENT = re.compile(rb"""\bTRIGGER\b|\bTriggerEvent\b|\(\s*["']trigger["']\s*\)""")
"""A file that does not load may not even parse, so only its text can tell whether it has such a handler."""
PACKAGE_PREFIX = "headrace_project_"
_imports = count()


class Toolbox:
    def __init__(self, folder: Path | None, earlier: "Toolbox | None" = None) -> None:
        """A file that no longer imports keeps the functions that it had in the `earlier` toolbox."""
        self.tools: dict[str, Tool] = {}
        self.handlers: dict[Event, list[Callable[..., Any]]] = {}
        self.problems: list[Problem] = []
        self._texts = {path: path.read_bytes() for path in sorted(folder.rglob("*.py"))} if folder else {}
        self._modules: dict[Path, ModuleType] = {}
        if earlier and earlier._texts == self._texts and not earlier.problems:
            self._modules = earlier._modules
        elif folder and self._texts:
            self._import_all(folder, earlier._modules if earlier else {})
        for function in self._marked_functions():
            self._add(function)
        self.global_tools = [tool for tool in self.tools.values() if tool.is_global]
        self.asks_for_confirmations = any(tool.policy.confirm for tool in self.tools.values())

    def get(self, name: str) -> "Tool":
        if name not in self.tools:
            broken = ", ".join(sorted({problem.file for problem in self.problems}))
            hint = (
                f" It may be in {broken}, which failed to load." if broken else did_you_mean(name, self.tools)
            )
            raise HeadraceError("unknown_tool", f'There is no tool "{name}" in the tools folder.{hint}')
        return self.tools[name]

    def _import_all(self, folder: Path, earlier: dict[Path, ModuleType]) -> None:
        # In a package of its own, a file may be named email.py, and each deploy imports it again.
        package = module_from_spec(ModuleSpec(f"{PACKAGE_PREFIX}{next(_imports)}", None, is_package=True))
        package.__path__.append(str(folder))
        sys.modules[package.__name__] = package
        for name, module in sys.modules.copy().items():  # Another thread or a finaliser may import meanwhile.
            if (
                not name.startswith(PACKAGE_PREFIX)
                and Path(getattr(module, "__dict__", {}).get("__file__") or "") in self._texts
            ):
                del sys.modules[name]
        sys.path += [str(path) for path in (folder, folder.parent) if str(path) not in sys.path]
        importlib.invalidate_caches()
        # Cached bytecode is validated by a time in whole seconds, which misses a quick edit.
        caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        for path in self._texts:
            if path.parent == folder and not path.name.startswith(("_", ".")):
                try:
                    self._modules[path] = importlib.import_module(f"{package.__name__}.{path.stem}")
                except (Exception, SystemExit) as error:
                    self._report(path, _line_of(error, path), f"{type(error).__name__}: {error}")
                    if path in earlier:
                        self._modules[path] = earlier[path]
                    elif _TRIGGER_EVENT.search(self._texts[path]):
                        self.handlers[Event.TRIGGER] = [_refusing_all(self.problems[-1])]
        sys.dont_write_bytecode = caching

    def _marked_functions(self) -> list[Callable[..., Any]]:
        """The tools and handlers, each once, even if one file imports it from another."""
        found: dict[tuple[str, str, str | None], Callable[..., Any]] = {}
        for module in self._modules.values():
            for value in vars(module).values():
                if callable(value) and getattr(value, "__dict__", {}).keys() & {
                    "headrace_tool",
                    "headrace_events",
                }:
                    tool = vars(value).get("headrace_tool")
                    found.setdefault(
                        (inspect.getfile(inspect.unwrap(value)), value.__qualname__, tool and tool.name),
                        value,
                    )
        return list(found.values())

    def _add(self, function: Callable[..., Any]) -> None:
        for event in vars(function).get("headrace_events", ()):
            self.handlers.setdefault(event, []).append(function)
        tool = vars(function).get("headrace_tool")
        if tool and self.tools.setdefault(tool.name, tool) is not tool:
            code = inspect.unwrap(function).__code__
            self._report(Path(code.co_filename), code.co_firstlineno, f'another tool is named "{tool.name}".')

    def _report(self, path: Path, line: int, message: str) -> None:
        self.problems.append(Problem(f"tools/{path.name}", line, message))


def _refusing_all(problem: Problem) -> Callable[..., Any]:
    """A handler that fails every run. The real one did not load, and may be what keeps callers out."""

    def missing_handler(event: object) -> None:
        raise ImportError(problem)

    return missing_handler


def _line_of(error: BaseException, path: Path) -> int:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines.append(error.lineno)
    return (lines[-1] if lines else None) or 1
