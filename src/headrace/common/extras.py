"""Features whose libraries are installed only on request."""

import sys
from importlib.util import find_spec

from headrace.common.errors import HeadraceError


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    try:
        is_installed = all(map(find_spec, modules))
    except ModuleNotFoundError:  # A module's parent package is missing too.
        is_installed = False
    if not is_installed:
        raise HeadraceError("missing_extra", f'{needed_by} needs the "{extra}" extra. {how_to_add(extra)}')


def how_to_add(extra: str) -> str:
    """The install command for an extra. It names this Python, because `pip` may belong to another one."""
    return f'In your clone of Headrace, run: {sys.executable} -m pip install ".[{extra}]"'
