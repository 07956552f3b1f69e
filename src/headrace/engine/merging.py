"""Merges what a run writes to memory after a wait with what later turns have written meanwhile."""

from typing import Any


def merged(before: Any, own: Any, latest: Any) -> Any:
    """The run has changed `before` to `own`, and later turns have changed it to `latest`.

    Items that both have added to a list, and different fields of an object, are all kept. Otherwise the run's value
    wins, because it is written last.
    """
    if latest == before:
        return own
    if own == before:
        return latest
    if isinstance(own, list) and isinstance(latest, list) and isinstance(earlier := before or [], list):
        return latest + own[len(earlier) :] if own[: len(earlier)] == earlier else own
    if isinstance(own, dict) and isinstance(latest, dict) and isinstance(fields := before or {}, dict):
        others = {name: value for name, value in latest.items() if name in own or name not in fields}
        return others | {
            name: merged(fields.get(name), value, latest.get(name)) for name, value in own.items()
        }
    return own
