"""The checks that leave a real model room to vary: they ask for a part of what happened, and not for all of it."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from headrace.common.values import from_json
from headrace.config.value_schemas import SchemaValidator
from headrace.testing.differences import Difference, compare, show
from headrace.testing.scenario import Call, Expectation


def grade(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    for grader in (_route, _calls, _text, _schema, _citations):
        yield from grader(expectation, actual)


def holds(text: str, part: str) -> bool:
    return _folded(part) in _folded(text)


def _route(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    rest, taken = iter(actual["path"]), ", ".join(actual["path"]) or "empty"
    for index, name in enumerate(expectation.route):
        if name not in rest:
            after = f' after "{expectation.route[index - 1]}"' if index else ""
            yield Difference(("route", index), f'"{name}" did not run{after}. The path was: {taken}')
            break
    for index, name in enumerate(expectation.avoids):
        if name in actual["path"]:
            yield Difference(("avoids", index), f'"{name}" ran. The path was: {taken}')


def _calls(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    def like(wanted: Call) -> list[Any]:
        return _matching(wanted.model_dump(exclude_unset=True), actual["calls"])

    for index, wanted in enumerate(expectation.called):
        if not like(wanted):
            how = "" if wanted.arguments is None else f" with {show(wanted.arguments)}"
            made = f"The calls were: {show(actual['calls'])}" if actual["calls"] else "There were no calls."
            yield Difference(("called", index), f'"{wanted.call}" was not called{how}. {made}')
    for index, unwanted in enumerate(expectation.not_called):
        for call in like(unwanted)[:1]:
            yield Difference(
                ("notCalled", index), f'"{unwanted.call}" was called, with {show(call["arguments"])}'
            )


def _text(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    said = actual["said"]
    for index, text in enumerate(expectation.contains):
        if not holds(said, text):
            yield Difference(("contains", index), f"the response lacks {show(text)}: {show(said)}")
    for index, text in enumerate(expectation.excludes):
        if holds(said, text):
            yield Difference(("excludes", index), f"the response holds {show(text)}: {show(said)}")
    for index, pattern in enumerate(expectation.matches):
        if not re.search(pattern, said):
            yield Difference(("matches", index), f"the response does not match /{pattern}/: {show(said)}")


def _schema(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    if expectation.json_schema is None:
        return
    if actual.get("reply"):
        answer = actual["reply"]["body"]
    elif actual["response"] is None:
        answer = actual.get("output")
    else:
        try:
            answer = from_json(actual["response"])
        except ValueError:
            yield Difference(("schema",), f"the response is not JSON: {show(actual['response'])}")
            return
    if problem := SchemaValidator(expectation.json_schema).first_error(answer):
        yield Difference(("schema",), f"the answer does not fit the schema: {problem}")


def _citations(expectation: Expectation, actual: dict[str, Any]) -> Iterator[Difference]:
    cited = actual["citations"]
    if expectation.cites == [] and cited:
        yield Difference(("cites",), f"expected no citation, got {show(cited)}")
    for index, citation in enumerate(expectation.cites or ()):
        wanted = citation.model_dump(exclude_unset=True)
        if not _matching(wanted, cited):
            yield Difference(
                ("cites", index), f"{show(wanted)} is not cited. The citations were: {show(cited)}"
            )


def _matching(wanted: dict[str, Any], found: list[Any]) -> list[Any]:
    return [each for each in found if not any(compare(wanted, each, ()))]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
