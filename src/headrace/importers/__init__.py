"""Translates other systems' flows into Headrace's YAML. It runs nothing and writes nothing."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.values import from_json
from headrace.config.document import read_text
from headrace.importers import machinaos, minded, node_red
from headrace.importers.bundle import Bundle, translate_and_check
from headrace.project.folder import Project

MAX_NODES = 20_000
_KNOWN_FORMATS = (
    "Headrace imports a Node-RED export, a MachinaOs workflow, or a MindedJS folder with its minded.json."
)


def import_path(path: Path, project: Project, taken: Collection[str] = ()) -> Bundle:
    """`taken` holds flow ids that the result must not use."""
    if path.is_dir() or path.name == minded.MANIFEST:
        folder = path if path.is_dir() else path.parent
        if not (folder / minded.MANIFEST).is_file():
            raise HeadraceError(
                "bad_file", f"{folder} is a folder without {minded.MANIFEST}. {_KNOWN_FORMATS}"
            )
        manifest = _parse(minded.MANIFEST, _read(folder / minded.MANIFEST))
        return translate_and_check(lambda bundle: minded.translate(bundle, folder, manifest), project, taken)
    return import_text(path.name, _read(path), project, taken)


def import_text(name: str, text: str, project: Project, taken: Collection[str] = ()) -> Bundle:
    if len(text) > limits.FILE_BYTES:
        raise HeadraceError("too_large", f"{name} is larger than {limits.FILE_BYTES // limits.MIB} MiB.")
    data, title = _parse(name, text), PurePath(name).stem
    for system in (node_red, machinaos):
        if nodes := system.nodes_in(data):
            if len(nodes) > MAX_NODES:
                raise HeadraceError(
                    "too_large", f"{name} has more than {MAX_NODES:,} nodes. Export fewer at once."
                )
            return translate_and_check(partial(system.translate, title=title, data=data), project, taken)
    if PurePath(name).name == minded.MANIFEST:
        raise HeadraceError(
            "bad_file", "A MindedJS project is a folder. Import it with: headrace import FOLDER"
        )
    raise HeadraceError("bad_file", f"{name} is JSON, but holds no flow of a known kind. {_KNOWN_FORMATS}")


def _read(path: Path) -> str:
    try:
        return read_text(path)
    except OSError as error:
        raise HeadraceError("usage", f"{path} cannot be read: {error.strerror}.") from None
    except HeadraceError as error:
        raise HeadraceError(error.code, f"{path.name}: {error.message}") from None


def _parse(name: str, text: str) -> Any:
    text = text.removeprefix("\ufeff")
    try:
        return from_json(text)
    except ValueError as error:
        if not text.strip():
            fault = f"empty. {_KNOWN_FORMATS}"
        elif not text.lstrip().startswith(("[", "{")):
            fault = f"not JSON: it starts with {text.lstrip().splitlines()[0][:30]!r}. {_KNOWN_FORMATS}"
        else:
            cause = re.sub(r"byte (\d+)", lambda at: f"line {_line_of(text, int(at[1]))}", str(error))
            fault = f"damaged or cut short. {cause}. Fix it, or export it again."
        raise HeadraceError("bad_file", f"{name} is {fault}") from None


def _line_of(text: str, byte: int) -> int:
    return text.encode().count(b"\n", 0, byte) + 1
