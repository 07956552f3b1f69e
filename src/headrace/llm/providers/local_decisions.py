"""Holds a local model to a grammar where it must decide: which route or tool, and with what arguments.

A small model never calls a tool that it is only offered, and follows instructions badly. It does better at continuing
a list of solved cases. So it gets two such lists: for a name out of a few, and then for that tool's arguments.
"""

import json
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

ROUTE_PREFIX = "go_to_"
NO_ROUTE = "none"
EXAMPLE_PREFIX = "\nExample: "
"""Comes before each example in a tool's description. The nearest example is first, and its tool is last."""
END = "\n"
"""Ends every grammar. Generation has to stop at it, because mistral.rs may go on after a grammar's end."""

_SPEAKERS = {"system": "Notes", "user": "User", "assistant": "Agent", "tool": "Result"}
_LATEST_MESSAGES = 6
_REPEATED_LENGTH = 60
_SOLVED_CHOICES = """\
Labels:
book: The user has named a day.
cancel: The user wants to cancel.
other: Anything else.

Agent: Which day suits you?
User: Let me think.
Label: other

Agent: Which day suits you?
User: Friday, please.
Label: book

"""
_SOLVED_ARGUMENTS = """\
Agent: Who is coming?
User: Maria Keller, with 3 friends.
Fields: name, friends
JSON: {"name":"Maria Keller","friends":3}

"""

Json = dict[str, Any]
Complete = Callable[[str, str], str]
"""Continues a text, within a Lark grammar."""


def options_in(body: Json) -> list[Json]:
    """The functions among which a Chat Completions request needs a decision. Other tools stay optional."""
    functions = [tool["function"] for tool in body.get("tools", ())]
    if body.get("tool_choice", "auto") != "auto":
        return functions
    routes = [each for each in functions if each["name"].startswith(ROUTE_PREFIX)]
    return [*routes, {"name": NO_ROUTE}] if routes else []


def decide(complete: Complete, messages: list[Json], options: list[Json]) -> tuple[str, Json] | None:
    """The function to call and its arguments, or None if the conversation does not hold them."""
    function = _choose(complete, messages, options) if len(options) > 1 else options[0]
    schema = function.get("parameters", {})
    if not (fields := schema.get("properties")):
        return function["name"], {}
    names = ", ".join(
        f"{name} ({field['description']})" if "description" in field else name
        for name, field in fields.items()
    )
    prompt = f"{_SOLVED_ARGUMENTS}{_transcript(messages)}\nFields: {names}\nJSON:"
    try:
        arguments = json.loads(complete(prompt, json_grammar(schema, '" "')))
    except ValueError:  # It was cut off.
        return None
    is_missing = any(arguments[name] == "" for name in schema.get("required", ()))
    return None if is_missing or _has_invented_number(arguments, messages) else (function["name"], arguments)


def json_grammar(schema: Json, before: str = "") -> str:
    """Without free white space and unlisted fields, either of which a small model may write for ever."""
    compact = _closed(schema) | {"x-guidance": {"whitespace_flexible": False}}
    return f"start: {before} value {json.dumps(END)}\nvalue: %json {json.dumps(compact)}"


def is_looping(text: str) -> bool:
    """Whether the end of a reply is in it for the third time. A small model would go on until its context is full."""
    return text.count(text[-_REPEATED_LENGTH:]) >= 3


def _closed(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    fields = schema.get("properties")
    closed = {"additionalProperties": False} if fields and {*schema.get("required", ())} <= {*fields} else {}
    for keyword in schema.keys() & {"properties", "$defs"}:
        schema = schema | {keyword: {name: _closed(each) for name, each in schema[keyword].items()}}
    return closed | schema | ({"items": _closed(schema["items"])} if "items" in schema else {})


def _choose(complete: Complete, messages: list[Json], options: list[Json]) -> Json:
    by_label = _labels(options)
    legend = "".join(f"{label}: {_condition(each)}\n" for label, each in by_label.items())
    said = [each["content"] for each in messages if each["role"] == "user"]
    if said and (solved := _solved_examples(by_label)):
        prompt = f"Labels:\n{legend}\n{solved}Message: {' '.join(said[-1].split())}\nLabel:"
    else:
        prompt = f"{_SOLVED_CHOICES}Labels:\n{legend}\n{_transcript(messages)}\nLabel:"
    grammar = "start: " + " | ".join(json.dumps(f" {label}{END}") for label in by_label)
    return by_label[complete(prompt, grammar).strip()]


def _labels(options: list[Json]) -> dict[str, Json]:
    """The functions by plain words, unless two of them would get the same one."""
    plain = {
        "other" if each["name"] == NO_ROUTE else each["name"].removeprefix(ROUTE_PREFIX): each
        for each in options
    }
    return plain if len(plain) == len(options) else {each["name"]: each for each in options}


def _condition(function: Json) -> str:
    if function["name"] == NO_ROUTE:
        return "Anything else."
    return str(function.get("description", "")).partition(EXAMPLE_PREFIX)[0]


def _solved_examples(by_label: dict[str, Json]) -> str:
    """The labels alternate, and the nearest examples come last, where they count most."""
    columns = [
        [(example, label) for example in each.get("description", "").split(EXAMPLE_PREFIX)[1:]]
        for label, each in by_label.items()
    ]
    if not (cases := [case for row in reversed([*zip_longest(*columns)]) for case in row if case]):
        return ""
    unrelated = [
        ("What is the weather like?", label) for label, each in by_label.items() if each["name"] == NO_ROUTE
    ]
    return "".join(f"Message: {example}\nLabel: {label}\n\n" for example, label in unrelated + cases)


def _transcript(messages: list[Json]) -> str:
    notes = [each for each in messages if each["role"] == "system"]
    turns = [each for each in messages if each["role"] != "system" and each["content"]][-_LATEST_MESSAGES:]
    return "\n".join(
        f"{_SPEAKERS[each['role']]}: {' '.join(each['content'].split())}" for each in notes + turns
    )


def _has_invented_number(arguments: Any, messages: list[Json]) -> bool:
    """A grammar forces a value out of the model. An amount or an id is accepted only if it was given the digits."""
    given = " ".join(each["content"] for each in messages if each["role"] != "assistant")
    return not {*_numbers_in(arguments)} <= {*_numbers_in(given)}


def _numbers_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(each)
    else:
        yield from re.findall(r"\d+", str(value).removesuffix(".0"))
