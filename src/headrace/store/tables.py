"""`@table` declares a stored entity: its key, how long it is kept, and what erasing a customer does to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Row = tuple[Any, ...]
R = TypeVar("R", bound=Row)


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    key_length: int
    run: str | None
    customer: tuple[str, ...]
    expires_with_run: bool
    on_erasure: Literal["delete", "keep"] | Callable[[Any], Row]
    packed: tuple[str, ...]

    @property
    def key(self) -> tuple[str, ...]:
        return self.columns[: self.key_length]


TABLES: dict[type[Row], Table] = {}


def table(
    name: str,
    *,
    key: int = 1,
    run: str | None = None,
    customer: tuple[str, ...] = (),
    expires_with_run: bool = False,
    on_erasure: Literal["delete", "keep"] | Callable[[Any], Row] = "delete",
    packed: tuple[str, ...] = (),
) -> Callable[[type[R]], type[R]]:
    """Declare a `NamedTuple` as the row of a table.

    key: how many of its first fields are the primary key.
    run: the field that holds the id of the run that the row belongs to.
    customer: the fields that can name the customer whose content it holds. The first is the row's owner.
    expires_with_run: retention removes it together with its run.
    on_erasure: what happens to it when its run or customer is erased. A function returns the row to keep.
    packed: the fields that hold packed values, which an export unpacks.
    """

    def declare(row_type: type[R]) -> type[R]:
        columns: tuple[str, ...] = row_type._fields  # type: ignore[attr-defined]
        TABLES[row_type] = Table(name, columns, key, run, customer, expires_with_run, on_erasure, packed)
        return row_type

    return declare
