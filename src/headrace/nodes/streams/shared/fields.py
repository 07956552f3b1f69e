"""Field types that the stream nodes share."""

from typing import Annotated, Any

from pydantic import Field

MOST_OUTPUTS = 500
Byte = Annotated[int, Field(ge=0, le=255)]
Separator = str | list[Byte]
Outputs = Annotated[int, Field(ge=0, le=MOST_OUTPUTS)]


def path_field(default: str) -> Any:
    return Field(default=default, validate_default=True)


def as_bytes(separator: Separator) -> bytes:
    return separator.encode() if isinstance(separator, str) else bytes(iter(separator))


def numbered_ports(outputs: int) -> tuple[str, ...]:
    return tuple(str(number) if number > 1 else "main" for number in range(1, outputs + 1))
