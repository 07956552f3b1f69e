"""Logs go to standard error: readable on a terminal, and one JSON object a line anywhere else."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable


def configure() -> None:
    level = os.environ.get("HEADRACE_LOG_LEVEL", "info").strip().upper()
    if level not in logging.getLevelNamesMapping():
        raise HeadraceError("usage", "HEADRACE_LOG_LEVEL must be debug, info, warning or error.")
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Readable("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S") if sys.stderr.isatty() else _Json()
    )
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("headrace").setLevel(level)


class _Readable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Further lines are indented, so that a caller's text cannot pass for an entry."""
        return printable(super().format(record)).replace("\n", "\n    ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if traceback := record.exc_text or (record.exc_info and self.formatException(record.exc_info)):
            entry["traceback"] = traceback
        return json.dumps(entry, ensure_ascii=False)
