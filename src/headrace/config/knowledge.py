"""The `knowledge` section of headrace.yaml."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from headrace.config.settings import Duration, Settings

FOLDER = "knowledge"
"""Each folder in it is a collection."""


def _check_name(name: str) -> str:
    if not 0 < len(name) <= 60 or name[0] == "." or not name.isprintable() or set(name) & set('/\\:*?"<>|'):
        raise ValueError("a collection's name is that of a folder, with at most 60 characters")
    return name


CollectionName = Annotated[str, AfterValidator(_check_name)]


class CollectionSettings(Settings):
    sources: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    """Folders, and addresses of sites or sitemaps, to read besides `knowledge/NAME`."""
    embeddings: str | None = None
    """`provider:model`. The default is a small local model."""
    refresh: Annotated[Duration, Field(ge=1)] = 86400
    """How often a server reads the sites again."""
    max_pages: int = Field(default=2000, ge=1)
    """The most pages that are fetched from one site."""


def declared_collections(root: Path, configured: Iterable[str]) -> list[str]:
    """The collections that have settings or a folder."""
    folders = (path.name for path in (root / FOLDER).glob("[!.]*") if path.is_dir())
    return sorted({*configured, *folders})
