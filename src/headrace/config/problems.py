"""A problem that a check found, with its file and line."""

import logging
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    message: str
    severity: Literal["error", "warning"] = "error"
    node: str = ""
    field: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {'warning: ' if self.severity == 'warning' else ''}{self.message}"

    def log(self) -> None:
        logging.getLogger("headrace").log(
            logging.ERROR if self.severity == "error" else logging.WARNING, "%s", self
        )


def errors_in(problems: list[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.severity == "error"]
