"""Stores drafts until they are deployed. Texts that were replaced, as in a conflict, are set aside and kept."""

import hashlib
import os
import re
import unicodedata
from codecs import BOM_UTF8
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.config.document import Document
from headrace.config.problems import Problem
from headrace.engine import ids
from headrace.runtime import Agent

SET_ASIDE_KEPT = 50
"""For each flow."""
_DRAFTS, _SET_ASIDE = "editor.drafts", "editor.setAside"
FlowStatus = Literal["draft", "changed", "deployed"]


@dataclass(frozen=True)
class FlowFile:
    """One flow's text as it is live, on disk and in its draft. Each is None if it does not exist."""

    file: str
    live: str | None
    disk: str | None
    draft: str | None
    base: str | None
    """What was on disk when the draft began."""
    read_errors: tuple[Problem, ...] = ()
    """Why the file on disk cannot be read. Such a file is never replaced, as its text could not be kept."""

    @property
    def id(self) -> str:
        return unicodedata.normalize("NFC", PurePosixPath(self.file).stem)

    @property
    def name(self) -> str:
        return _name_in(self.text) or self.id

    @property
    def text(self) -> str:
        return next(text for text in (self.draft, self.disk, self.live, "") if text is not None)

    @property
    def revision(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def status(self) -> FlowStatus:
        return "draft" if self.live is None else "deployed" if self.live == self.text else "changed"

    @property
    def has_disk_conflict(self) -> bool:
        return self.draft is not None and self.disk not in (None, self.base, self.draft)


class Flows(dict[str, FlowFile]):
    """By id."""

    def __missing__(self, id: str) -> FlowFile:
        raise ids.not_found(id, "flow")


class Drafts:
    """A change is stored with the journal's next commit."""

    def __init__(self, agent: Agent) -> None:
        self._engine = agent.engine
        self._project = agent.project

    def all(self) -> Flows:
        disk, problems = self._project.read()
        read_errors = {problem.file: (problem,) for problem in problems}
        live, drafts = self._engine.graph.sources, self._scope(_DRAFTS)
        # Discard a draft that equals its file, or it would reappear when the file changes again.
        for file in [file for file, (text, _) in drafts.items() if disk.get(file) == text]:
            self.discard(file)
        flows = Flows()
        for file in sorted(
            file for file in {*disk, *read_errors, *live, *drafts} if file.startswith("flows/")
        ):
            draft, base = drafts.get(file, (None, None))
            flow = FlowFile(file, live.get(file), disk.get(file), draft, base, read_errors.get(file, ()))
            flows[flow.id] = flow
        return flows

    def create(self, name: str, text: str) -> FlowFile:
        """Its file is named after `name`, with a number if that is taken."""
        stem = re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", name))[:60].strip("-") or "flow"
        folder = self._project.root / "flows"
        taken = {id.casefold() for id in (*self.all(), *(path.stem for path in folder.glob("*")))}
        numbered = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        file = f"flows/{next(each for each in numbered if each.casefold() not in taken)}.yaml"
        return self.save(FlowFile(file, None, None, None, None), text)

    def save(self, flow: FlowFile, text: str, *, settles_disk: bool = False) -> FlowFile:
        text = normalize_text(text)
        base = flow.disk if flow.draft is None or settles_disk else flow.base
        if text == flow.disk:
            self.discard(flow.file)
            return replace(flow, draft=None, base=None)
        self._engine.state.set(_DRAFTS, flow.file, (text, base))
        return replace(flow, draft=text, base=base)

    def discard(self, file: str) -> None:
        self._engine.state.delete(_DRAFTS, file)

    def set_aside(self, file: str, text: str, reason: str) -> None:
        others = [each for each in self.texts_set_aside(file) if each["text"] != text]
        newest = {"id": self._engine.ids.next(), "reason": reason, "text": normalize_text(text)}
        self._engine.state.set(_SET_ASIDE, file, [newest, *others][:SET_ASIDE_KEPT])

    def texts_set_aside(self, file: str) -> list[dict[str, Any]]:
        return list(self._scope(_SET_ASIDE).get(file, ()))

    def _scope(self, name: str) -> dict[str, Any]:
        return dict(self._engine.state.scope(name))


@lru_cache(maxsize=256)
def _name_in(text: str) -> str:
    data = Document("", text).data
    return str(data.get("name") or "") if isinstance(data, dict) else ""


def normalize_text(text: str) -> str:
    """Check the size, and convert the text to what reading it from a file would give."""
    if len(text.encode()) > limits.FILE_BYTES:
        raise HeadraceError("too_large", f"A flow can be at most {limits.FILE_BYTES // limits.MIB} MiB.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def write_file(path: Path, text: str) -> None:
    """Write atomically, and keep the file's line endings and byte-order mark."""
    path = path.resolve()
    try:
        before = path.read_bytes() if path.exists() else b""
        path.parent.mkdir(parents=True, exist_ok=True)
        encoding = "utf-8-sig" if before.startswith(BOM_UTF8) else "utf-8"
        partial = path.with_name(f".{path.name}.partial")
        with partial.open("w", encoding=encoding, newline="\r\n" if b"\r\n" in before else "\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if before:
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    except OSError as error:
        raise HeadraceError("conflict", f"{path.name} cannot be written: {error.strerror}.") from None
