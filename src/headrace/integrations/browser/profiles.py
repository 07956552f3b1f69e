"""Cookies and site storage that tasks share. Each task writes only its own changes, so it cannot undo another's."""

from typing import Any

from headrace.engine.step import Step
from headrace.integrations.browser.files import SealedValue

Storage = dict[str, Any]
"""Playwright's storage state."""
_Entries = dict[tuple[Any, ...], Any]
_COOKIE_IDENTITY = ("domain", "path", "name", "partitionKey")


async def update(step: Step, name: str, before: Storage | None, after: Storage) -> None:
    """Apply to the stored profile the changes that a window has made to its own copy."""
    old, new = _entries(before), _entries(after)
    if old == new:
        return
    async with step.lock("browser task", "profile", name):
        profile = SealedValue.profile(step.engine, name)
        stored = _entries(await profile.load())
        # An entry that this window has deleted is kept if another window has changed it since.
        kept = {key: entry for key, entry in stored.items() if key in new or old.get(key) != entry}
        profile.save(_storage(kept | {key: entry for key, entry in new.items() if old.get(key) != entry}))


def _entries(storage: Storage | None) -> _Entries:
    """Flatten the storage into cookies, local storage items and databases, each keyed by its kind and identity."""
    if storage is None:
        return {}
    return {("cookies", *map(cookie.get, _COOKIE_IDENTITY)): cookie for cookie in storage["cookies"]} | {
        (kind, site["origin"], entry["name"]): entry
        for site in storage["origins"]
        for kind in ("localStorage", "indexedDB")
        for entry in site.get(kind, ())
    }


def _storage(entries: _Entries) -> Storage:
    cookies, sites = [], dict[str, Any]()
    for (kind, origin, *_), entry in entries.items():
        if kind == "cookies":
            cookies.append(entry)
        else:
            site = sites.setdefault(origin, {"origin": origin, "localStorage": []})
            site.setdefault(kind, []).append(entry)
    return {"cookies": cookies, "origins": list(sites.values())}
