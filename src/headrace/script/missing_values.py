"""Keeps an expression from taking a missing value for 0.

To JavaScript, `null < 18` and `"" < 18` are true. So each operand that would be turned into a number first passes a
function that turns such a value into NaN, for which no comparison holds. Tests such as `x == null` are left alone.
"""

import re

from tree_sitter import Node

from headrace.script.syntax import arguments_of, parse, text_of, walk

HELPERS = """
const __operand = (v) =>
  typeof v === "number" || (v != null && (typeof v === "string" ? v.trim() : v).length !== 0) ? v : NaN;
const __add = (a, b) =>
  (a === null || b === null) && typeof a !== "string" && typeof b !== "string" ? NaN : a + b;
const __bits = (a, b, operate) => (isNaN(Number(a)) || isNaN(Number(b)) ? NaN : operate(a, b));
const __ordered = (a, b, compare) => {
  if (a < b || a >= b) return compare(a, b);
  throw new TypeError("a value that is compared is missing or not a number");
};
"""
_MAY_CONVERT = re.compile(r"[-+*/%<>&^(]|[=!]=")
_ORDER = ("<", "<=", ">", ">=")
_ARITHMETIC = ("-", "*", "/", "%", "**")
_BITWISE = ("&", "^", "<<", ">>", ">>>")
"""Not `|`, because `x | 0` is a common way to ask for 0 as the default."""
_CONVERTS_ARGUMENTS = re.compile(r"Number|isNaN|isFinite|Date|Math\.\w+")
_LITERALS = ("number", "string")


def guarded(source: str, *, must_compare: bool = False) -> str:
    """The rewritten expression. With `must_compare`, a comparison with a missing value throws."""
    if not _MAY_CONVERT.search(source):
        return source
    root = parse(f"({source}\n)")
    if root.has_error:  # The engine will say what is wrong with it.
        return source
    code, written = text_of(root).encode(), dict[int, str]()
    for node in reversed([*walk(root)]):
        written[node.id] = _rewritten(node, written, must_compare) or _assembled(node, written, code)
    return written[root.id][1:-2]


def _assembled(node: Node, written: dict[int, str], code: bytes) -> str:
    """The node's own text around that of its children."""
    text, position = "", node.start_byte
    for child in node.named_children:
        text += code[position : child.start_byte].decode() + written[child.id]
        position = child.end_byte
    return text + code[position : node.end_byte].decode()


def _rewritten(node: Node, written: dict[int, str], must_compare: bool) -> str | None:
    def operand(value: Node) -> str:
        text = written[value.id]
        if value.type == "spread_element":
            return f"...Array.from({text[3:]}, __operand)"
        return text if value.type in _LITERALS else f"__operand({text})"

    field = node.child_by_field_name
    operator, left, right = text_of(field("operator")), field("left"), field("right")
    if node.type == "binary_expression" and left and right:
        a, b, has_number = operand(left), operand(right), "number" in (left.type, right.type)
        if operator in _ORDER and must_compare:
            return f"__ordered({a}, {b}, (a, b) => a {operator} b)"
        if operator in _ORDER + _ARITHMETIC or (operator in ("+", "==", "!=") and has_number):
            return f"{a} {operator} {b}"
        if operator in _BITWISE:
            return f"__bits({a}, {b}, (a, b) => a {operator} b)"
        if operator == "+":
            return f"__add({written[left.id]}, {written[right.id]})"
    elif node.type == "unary_expression" and operator in ("+", "-") and (value := field("argument")):
        return f"{operator} {operand(value)}"
    elif node.type in ("call_expression", "new_expression"):
        callee = field("function") or field("constructor")
        if (
            callee
            and callee.end_byte - callee.start_byte < 20
            and _CONVERTS_ARGUMENTS.fullmatch(text_of(callee))
        ):
            new = "new " * (node.type == "new_expression")
            return f"{new}{text_of(callee)}({', '.join(map(operand, arguments_of(node)))})"
    return None
