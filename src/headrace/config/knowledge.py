"""The `knowledge` section of headrace.yaml."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from headrace.config.settings import Duration, Settings

FOLDER = "knowledge"
"""Each folder in it is a collection."""
_SITE = re.compile(r"https?://([^/?#]*)", re.IGNORECASE)


def _check_name(name: str) -> str:
    if not 0 < len(name) <= 60 or name[0] == "." or not name.isprintable() or set(name) & set('/\\:*?"<>|'):
        raise ValueError("a collection's name is that of a folder, with at most 60 characters")
    return name


def _check_source(source: str) -> str:
    if (site := _SITE.match(source)) and "@" in site[1]:
        raise ValueError("a site's address is shown in citations, so it cannot hold a user name or password")
    return source


CollectionName = Annotated[str, AfterValidator(_check_name)]


class CollectionSettings(Settings):
    sources: list[Annotated[str, Field(min_length=1), AfterValidator(_check_source)]] = Field(
        default_factory=list
    )
    """Folders, and addresses of sites or sitemaps, to read besides `knowledge/NAME`."""
    embeddings: str | None = None
    """`provider:model`. The default is a small local model."""
    refresh: Annotated[Duration, Field(ge=1)] = 86400
    """How often a server reads the sites again."""
    max_pages: int = Field(default=2000, ge=1)
    """The most pages that are fetched from one site."""

    @property
    def sites(self) -> list[str]:
        return list(dict.fromkeys(filter(_SITE.match, self.sources)))

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(Path(each).as_posix() for each in self.sources if not _SITE.match(each)))


def declared_collections(root: Path, configured: Iterable[str], nodes: Iterable[object] = ()) -> list[str]:
    """The collections that have settings or a folder, or that one of the nodes adds to."""
    filled = (name for node in nodes if (name := getattr(node, "adds_to", None)))
    folders = (path.name for path in (root / FOLDER).glob("[!.]*") if path.is_dir())
    return sorted({*configured, *folders, *filled})
