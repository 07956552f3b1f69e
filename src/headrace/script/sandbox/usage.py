"""Finds out, without running it, whether a script keeps anything beyond the message that it handles."""

import re
from functools import cached_property

from tree_sitter import Node

from headrace.script.syntax import ancestors, arguments_of, global_names, names_in, parse, text_of, walk

VARIABLES = ("context", "flow", "global")
TIMERS = ("setTimeout", "setInterval", "clearTimeout", "clearInterval")
_REACH_ANY_NAME = ("globalThis", "eval", "Function")
_GIVEN_TO_SCRIPTS = ("msg", "node")
_OWN_THIS = ("method_definition", "class_body", "pair")
_READS_VARIABLES = {
    "jsonata": re.compile(r"\$(flow|global)Context"),
    "mustache": re.compile(r"\{\{[{#^&\s]*(flow|global)\."),
}
_CHANGED_FIELD = {
    "assignment_expression": "left",
    "augmented_assignment_expression": "left",
    "for_in_statement": "left",
    "update_expression": "argument",
}


class Usage:
    """What a script uses.

    Comments, strings, properties and local names do not count. In doubt, it says yes.
    """

    def __init__(self, source: str) -> None:
        self._source = source

    def uses(self, name: str) -> bool:
        """Whether it uses this global name."""
        return name in self._source and (self._reaches_any_name or name in self._names)

    @property
    def sends(self) -> bool:
        return "send" in self._source and any(
            node.type.endswith(("identifier", "identifier_pattern", "fragment")) and text_of(node) == "send"
            for node in walk(self._root)
        )

    @property
    def keeps_state(self) -> bool:
        """Whether it uses variables or timers. A name that it sets without declaring it is a variable too."""
        return (
            self._reaches_any_name
            or not self._names.isdisjoint(VARIABLES + TIMERS)
            or any(map(_reads_variables, self._globals))
            or self._sets_a_global()
        )

    @cached_property
    def _root(self) -> Node:
        return parse(f"async function script({', '.join(_GIVEN_TO_SCRIPTS)}) {{ {self._source}\n}}")

    @cached_property
    def _globals(self) -> list[Node]:
        return global_names(self._root)

    @cached_property
    def _names(self) -> set[str]:
        return set(map(text_of, self._globals))

    @cached_property
    def _reaches_any_name(self) -> bool:
        return (
            self._root.has_error
            or not self._names.isdisjoint(_REACH_ANY_NAME)
            or any(map(_is_global_object, walk(self._root)))
        )

    def _sets_a_global(self) -> bool:
        changes = (node for node in walk(self._root) if node.type in _CHANGED_FIELD)
        targets = (change.child_by_field_name(_CHANGED_FIELD[change.type]) for change in changes)
        return not set(self._globals).isdisjoint(name for target in targets for name in names_in(target))


def _is_global_object(node: Node) -> bool:
    return node.type == "this" and not any(each.type in _OWN_THIS for each in ancestors(node))


def _reads_variables(name: Node) -> bool:
    """JSONata and Mustache name variables inside their text, which can be searched only if it is written out."""
    if not (pattern := _READS_VARIABLES.get(text_of(name))):
        return False
    call = name.parent
    arguments = arguments_of(call) if call and call.type == "call_expression" else []
    if not arguments or arguments[0].type not in ("string", "template_string"):
        return True
    is_computed = any(part.type == "template_substitution" for part in arguments[0].named_children)
    return is_computed or pattern.search(text_of(arguments[0])) is not None
