"""Compares what a scenario expects with what happened."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from headrace.common.values import to_json
from headrace.config.document import Location
from headrace.script.scope import MISSING
from headrace.testing.scenario import Expectation

_EXACT = {"path", "outputs", "calls", "model_calls", "status", "error", "response", "reply", "memory"}


class Difference(NamedTuple):
    location: Location
    """In the scenario's file."""
    message: str

    def under(self, *start: str | int) -> "Difference":
        return Difference((*start, *self.location), self.message)


def differences(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    """Yield the differences in the order in which they happened, so that the first is the likely cause."""
    expected = expectation.model_dump(include=_EXACT, by_alias=True, exclude_unset=True)
    path, outputs = expected.pop("path", None), expected.pop("outputs", None) or {}
    shared = _shared_start(path, actual["path"]) if path is not None else actual["path"]
    for name in (name for name in dict.fromkeys(shared) if name in outputs):
        yield from compare(outputs.pop(name), actual["outputs"].get(name, MISSING), ("outputs", name))
    if path is not None and path != actual["path"]:
        wanted, got = (
            f'"{each[len(shared)]}"' if each[len(shared) :] else "the end" for each in (path, actual["path"])
        )
        after = f' (after "{shared[-1]}")' if shared else ""
        yield Difference(
            ("path", len(shared)), f"step {len(shared) + 1} of the path{after}: expected {wanted}, got {got}"
        )
    yield from compare({"outputs": outputs, **expected}, actual, ())


def compare(expected: Any, actual: Any, at: Location) -> Iterator[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            yield from compare(value, actual.get(name, MISSING), (*at, name))
    elif isinstance(expected, list) and isinstance(actual, list):
        for index, pair in enumerate(zip_longest(expected, actual, fillvalue=MISSING)):
            yield from compare(*pair, (*at, index))
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        yield Difference(at, f"{'.'.join(map(str, at))}: expected {show(expected)}, got {show(actual)}")


def _shared_start(one: Sequence[str], other: Sequence[str]) -> Sequence[str]:
    pairs = enumerate(zip_longest(one, other))
    return one[: next((index for index, (mine, theirs) in pairs if mine != theirs), len(one))]


def show(value: Any) -> str:
    text = "nothing" if value is MISSING else to_json(value).decode()
    return text if len(text) <= 300 else f"{text[:150]}…{text[-150:]}"
