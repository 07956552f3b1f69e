"""Where documents come from."""

from collections.abc import AsyncGenerator, Mapping
from typing import Protocol

from headrace.common.errors import HeadraceError
from headrace.knowledge.content import Entry, Key
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.types import Progress


class Gaps(HeadraceError):
    """A source has named every document that should be in the index, but could not read all that it has."""


class Source(Protocol):
    origin: str

    def entries(
        self, versions: Mapping[Key, str], reader: ReaderProcess, progress: Progress
    ) -> AsyncGenerator[Entry, None]:
        """Every document, with its content unless it is at the given version. Adds their number to the total.

        Raises HeadraceError if it may have missed some, so that none is removed from the index.
        """
