"""Shows that long work is still going on."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headrace.common.terminal import printable

_PATIENCE_SECONDS = 1.5


@contextmanager
def progress(doing: str | Callable[[], str]) -> Iterator[None]:
    """A spinner with the time so far. Quick work shows none, and neither does a pipe or a file."""
    done = threading.Event()
    spinner = threading.Thread(
        target=_spin, args=(doing if callable(doing) else lambda: doing, done), daemon=True
    )
    spinner.start()
    try:
        yield
    finally:
        done.set()
        spinner.join()


def _spin(doing: Callable[[], str], done: threading.Event) -> None:
    started = time.monotonic()
    if not sys.stderr.isatty() or done.wait(_PATIENCE_SECONDS):
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        while not done.wait(0.1):
            status.update(Text(f"{printable(doing())} ({time.monotonic() - started:.0f} s)"))
