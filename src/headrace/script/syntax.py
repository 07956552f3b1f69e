"""The syntax tree of JavaScript source, for questions that a search in its text would answer wrongly."""

from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

_JAVASCRIPT = Language(tree_sitter_javascript.language())
_NAMES = frozenset({"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"})
_NAMED_EXPRESSIONS = frozenset({"function_expression", "generator_function", "class"})
_DECLARATIONS = frozenset({"function_declaration", "generator_function_declaration", "class_declaration"})
_FUNCTIONS = _NAMED_EXPRESSIONS | _DECLARATIONS | {"arrow_function", "method_definition", "program"}
_BLOCKS = _FUNCTIONS | {"statement_block", "for_statement", "for_in_statement", "switch_body"}


def parse(source: str) -> Node:
    return Parser(_JAVASCRIPT).parse(source.encode(errors="replace")).root_node


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def walk(root: Node) -> Iterator[Node]:
    """Every node, parents first. It does not recurse, because a long chain of operators is a deep tree."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.named_children


def ancestors(node: Node) -> Iterator[Node]:
    parent = node.parent
    while parent:
        yield parent
        parent = parent.parent


def arguments_of(call: Node) -> list[Node]:
    arguments = call.child_by_field_name("arguments")
    return [each for each in arguments.named_children if not each.is_extra] if arguments else []


def global_names(root: Node) -> list[Node]:
    """Each use of a name that the code does not declare in a scope around that use."""
    scopes: dict[str, list[Node]] = {}
    names = []
    for node in walk(root):
        if node.type in _NAMES:
            names.append(node)
        for pattern, scope in _declared_by(node):
            for name in names_in(pattern):
                scopes.setdefault(text_of(name), []).append(scope)
    return [
        name
        for name in names
        if not any(
            each.start_byte <= name.start_byte < each.end_byte for each in scopes.get(text_of(name), ())
        )
    ]


def names_in(pattern: Node | None) -> Iterator[Node]:
    """The names that a pattern such as `{a, b: [c = d]}` gives a value to."""
    if pattern is None:
        return
    match pattern.type:
        case "identifier" | "shorthand_property_identifier_pattern":
            yield pattern
        case "pair_pattern":
            yield from names_in(pattern.child_by_field_name("value"))
        case "assignment_pattern" | "object_assignment_pattern":
            yield from names_in(pattern.child_by_field_name("left"))
        case "object_pattern" | "array_pattern" | "rest_pattern" | "formal_parameters":
            for child in pattern.named_children:
                yield from names_in(child)


def _declared_by(node: Node) -> Iterator[tuple[Node | None, Node]]:
    """The patterns that a node declares, each with the scope in which its names are seen."""
    field, kind = node.child_by_field_name, node.type
    if kind == "variable_declarator":
        is_var = node.parent is not None and node.parent.type == "variable_declaration"
        yield field("name"), _nearest(node, _FUNCTIONS if is_var else _BLOCKS)
    elif kind == "for_in_statement" and (keyword := text_of(field("kind"))):
        yield field("left"), _nearest(node, _FUNCTIONS) if keyword == "var" else node
    elif kind in _FUNCTIONS or kind == "catch_clause":
        yield field("parameters") or field("parameter"), node
        yield field("name"), _nearest(node, _BLOCKS) if kind in _DECLARATIONS else node


def _nearest(node: Node, kinds: frozenset[str]) -> Node:
    return next((each for each in ancestors(node) if each.type in kinds), node)
