"""Runs JavaScript expressions in QuickJS, which can reach nothing outside itself."""

import base64
import math
import os
import re
import threading
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Any

import quickjs

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, map_leaves, to_json
from headrace.script import missing_values
from headrace.script.scope import MISSING, Keys, Scope, WithBody, child

# Values are passed to and from JavaScript as JSON. A value that JSON or a JavaScript number cannot hold is
# wrapped in an object with a tag. The tag is random, so that no user data can imitate it.
_TAG = os.urandom(6).hex()
_INTEGER, _NUMBER, _BYTES, _REQUEST = f"{_TAG}i", f"{_TAG}n", f"{_TAG}b", f"{_TAG}r"
PRELUDE = f"""
const __TAG = "{_TAG}", __INTEGER = "{_INTEGER}", __NUMBER = "{_NUMBER}", __BYTES = "{_BYTES}";
Object.defineProperty(Array.prototype, "last", {{ get() {{ return this[this.length - 1]; }} }});
const __revive = (_, v) =>
  v?.[__INTEGER] ? BigInt(v[__INTEGER])
  : v?.[__NUMBER] ? Number(v[__NUMBER])
  : v?.[__BYTES] != null ? Uint8Array.fromBase64(v[__BYTES])
  : v?.["{_REQUEST}"] ? Object.setPrototypeOf(v["{_REQUEST}"], v["{_REQUEST}"].body) : v;
const __decode = (json) => json.includes(__TAG) ? JSON.parse(json, __revive) : JSON.parse(json);
const __encode = (value) => JSON.stringify(value, (_, v) =>
  typeof v === "string" ? v.toWellFormed()
  : typeof v === "bigint" ? {{ [__INTEGER]: String(v) }}
  : v instanceof Uint8Array ? {{ [__BYTES]: v.toBase64() }} : v);
const __strict = (value) => value === null || typeof value !== "object" || value instanceof Uint8Array ? value
  : new Proxy(value, {{ get(object, key) {{
      if (typeof key === "string" && !(key in object)) throw new ReferenceError(key + " has no value");
      return __strict(object[key]);
    }} }});
{missing_values.HELPERS}
"""
_LARGEST_EXACT = 2**53
_SEQUENCES = (list, tuple)
_PLAIN = frozenset({str, float, bool, type(None)})
_MAY_RUN_LONG = re.compile(r"[(`/]|=>|\*\*|<<|\b(new|class)\b")
"""Without a call, a function, a pattern or huge arithmetic, an expression cannot loop."""
_LIST_PROPERTIES = {"last", "length"}
_KEYWORDS = """
    arguments async await break case catch class const continue debugger default delete do else enum eval
    export extends false finally for function if implements import in instanceof interface let new null of
    package private protected public return static super switch this throw true try typeof var void while
    with yield
"""
_NAME = r"(?:[^\W\d]|\$)[\w$]*"
_CHAIN = re.compile(rf"(?:(?<![\w$.])|(?<=\.\.\.))({_NAME}(?:\??\.{_NAME})*)(\s*(?:\?\.)?[(:])?")
_STRING = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_DECLARES_NAMES = re.compile(r"=>|\bfunction\b|/.*/|`")
_BACKTICKED = re.compile(r"`[^`]*`")
_INSERTED = re.compile(r"\$\{([^{}]*)\}")
_ASSIGNMENT = re.compile(r"(?<![=!<>])=(?![=>])")
_FUNCTION = re.compile(rf"(\([^()]*\)|{_NAME})\s*=>|function\b")

Outcome = str | bool | Exception | None
"""The result of a call: JSON, a condition's boolean, an exception, or None for `undefined`."""
Selection = dict[str, "Selection | None"]
"""The parts of a value that a script mentions. None stands for the whole value."""


def new_context() -> Any:
    context = quickjs.Context()
    context.set_time_limit(limits.SCRIPT_SECONDS)
    context.set_memory_limit(limits.SCRIPT_BYTES)
    context.eval(PRELUDE)
    context.eval_bytecode(_collation())
    return context


@cache
def _collation() -> bytes:
    source = (files(__package__) / "collation.js").read_text("utf-8")
    bytecode: bytes = quickjs.Context().compile(source, "collation.js")
    return bytecode


def encode(value: Any) -> str:
    """A value as `__decode` reads it."""
    return to_json(_tag(value)).decode()


def encode_message(value: Any) -> str:
    """Like `encode`, but NaN and Infinity do not become null."""
    json = encode(value)
    return encode(map_leaves(value, _tag_number)) if "null" in json else json


def decode(json: str) -> Any:
    """What `__encode` wrote."""
    value = from_json(json, any_size=True)
    return _untag(value) if _TAG in json else value


def number_as_text(number: float) -> str:
    """As JavaScript writes a number that JSON cannot hold."""
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def explain(error: Exception) -> str:
    """The cause of a script's failure, without its stack."""
    cause = str(error).partition("\n")[0]
    if cause == "InternalError: interrupted":
        return f"it ran for more than {limits.SCRIPT_SECONDS} second"
    if cause in ("InternalError: out of memory", "null"):
        return f"it needed more than {limits.SCRIPT_BYTES // limits.MIB} MiB"
    return cause


class Script:
    """An expression, or a function of the scope such as `({ memory }) => memory.tier === 'gold'`."""

    def __init__(
        self, source: str, *, as_condition: bool = False, is_strict: bool = False, must_compare: bool = False
    ) -> None:
        """With `is_strict`, reading a missing value throws. With `must_compare`, comparing one throws."""
        self.source = source.strip().rstrip(";")
        code = _STRING.sub("''", self.source)
        if re.match(r"async\b", code):
            raise ValueError(f'"{self.source}" cannot be async')
        if as_condition and not _DECLARES_NAMES.search(code) and _ASSIGNMENT.search(code):
            raise ValueError(f'"{self.source}" assigns a value. To compare, write ===')
        is_function = _FUNCTION.match(self.source) is not None
        self._engine = _timed if _MAY_RUN_LONG.search(self.source) else _untimed
        self._selection = _mentions(self.source, is_function)
        guarded = missing_values.guarded(self.source, must_compare=must_compare)
        self.calculates = guarded != self.source
        value = f"({guarded}\n)" + ("(__scope)" if is_function else "")
        result = f"return {'!!' if as_condition else '__encode'}({value});"
        if is_strict:  # A name that is not in the scope is then undeclared.
            self._code = f"(json) => {{ const __scope = __strict(__decode(json)); with (__scope) {result} }}"
        else:
            names = f"const __scope = __decode(json), {{ {', '.join(self._selection)} }} = __scope;"
            self._code = f'(json) => {{ "use strict"; {names} {result} }}'
        try:
            self._engine.compile(self._code)
        except quickjs.JSException as error:
            raise ValueError(f'"{self.source}" is not valid JavaScript ({explain(error)})') from None

    @property
    def paths(self) -> list[Keys]:
        """The paths that the script certainly reads, for the checker.

        Empty if it declares names of its own.
        """
        code = _STRING.sub(
            "''", _BACKTICKED.sub(lambda text: " + ".join(_INSERTED.findall(text[0])), self.source)
        )
        if _DECLARES_NAMES.search(code):
            return []
        return [keys for keys, ending in _chains(code) if ending != ":"]

    def may_read(self, keys: Keys) -> bool:
        """Whether the script might read this path. Unlike `paths`, this misses nothing."""
        wanted: Selection | None = self._selection
        for key in keys:
            if wanted is None or key not in wanted:
                return wanted is None
            wanted = wanted[key]
        return True

    def evaluate(self, scope: Scope) -> Any:
        """The script's value, or MISSING for `undefined`."""
        arguments = self.arguments(scope)
        result = self.call(arguments) if self._engine is _untimed else scope.call_script(self, arguments)
        if type(result) is bool:
            return result
        if isinstance(result, Exception):
            raise HeadraceError("script_error", f'"{self.source}" failed: {explain(result)}')
        return MISSING if result is None else decode(result)

    def arguments(self, scope: Scope) -> str:
        """The JSON of everything that the script reads from the scope."""
        names = {}
        for name, wanted in self._selection.items():
            if (value := scope.lookup(name)) is not MISSING:
                names[name] = _select(value, wanted)
        return to_json(names).decode()

    def call(self, arguments: str, *, in_thread: bool = False) -> Outcome:
        """Run the script. Pass `in_thread` when the caller is a worker thread and not the event loop."""
        try:
            return (_threaded if in_thread else self._engine).compile(self._code)(arguments)
        except quickjs.JSException as error:
            return Exception(*error.args)


class _Engine(threading.local):
    """A QuickJS context must not be shared between threads."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    @cached_property
    def compile(self) -> Callable[[str], Callable[[str], Outcome]]:
        context = new_context()
        context.set_time_limit(self._seconds)
        context.eval("Object.freeze(globalThis)")
        return lru_cache(maxsize=20_000)(context.eval)


_untimed = _Engine(-1)  # Enforcing a time limit costs a system call on every use.
_timed = _Engine(limits.SCRIPT_SECONDS)
# The limit counts the whole process's CPU time, so it must allow for the event loop's work too.
_threaded = _Engine(2 * limits.SCRIPT_SECONDS)
_RESERVED = {*_KEYWORDS.split(), *new_context().eval("Object.getOwnPropertyNames(globalThis)+''").split(",")}


def _chains(code: str) -> list[tuple[Keys, str]]:
    """Each `a.b.c` that starts at a free name, without a final method name, and the bracket or colon after it."""
    found = []
    for chain, ending in _CHAIN.findall(code):
        keys = tuple(chain.replace("?", "").split("."))
        if keys[0] not in _RESERVED:
            found.append((keys[:-1] if ending.endswith("(") and len(keys) > 1 else keys, ending.strip()))
    return found


def _mentions(source: str, is_function: bool) -> Selection:
    if is_function:  # Its parameter may have any name, so any word may be a name in the scope.
        return {name: None for name in re.findall(_NAME, source) if name not in _RESERVED}
    selection: Selection = {}
    for keys, _ in sorted(_chains(source), key=lambda chain: len(chain[0])):
        level: Selection | None = selection
        for key in keys[:-1]:
            level = level.setdefault(key, {}) if level is not None else None
        if level is not None:
            level.setdefault(keys[-1], None)
    return selection


def _select(value: Any, wanted: Selection | None) -> Any:
    """Copy only the parts that a script mentions, so that a large body or history does not slow it down."""
    if wanted and (
        isinstance(value, dict) or (isinstance(value, list) and wanted.keys() <= _LIST_PROPERTIES)
    ):
        selected = {}
        for key in wanted:
            inner = value.get(key, MISSING) if type(value) is dict else child(value, key)
            if inner is not MISSING:
                selected[key] = _select(inner, wanted[key])
        return selected
    has_body = type(value) is WithBody and isinstance(value.get("body"), dict)
    return {_REQUEST: _tag(value)} if has_body else _tag(value)


def _tag(value: Any) -> Any:
    """A copy in which JSON and JavaScript can hold every value."""
    if isinstance(value, int):
        return value if -_LARGEST_EXACT < value < _LARGEST_EXACT else {_INTEGER: str(value)}
    if isinstance(value, dict):
        return {key: item if type(item) in _PLAIN else _tag(item) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return [item if type(item) in _PLAIN else _tag(item) for item in value]
    return {_BYTES: value} if isinstance(value, bytes) else value


def _tag_number(value: Any) -> Any:
    if not isinstance(value, float) or math.isfinite(value):
        return value
    return {_NUMBER: number_as_text(value)}


def _untag(value: Any) -> Any:
    if isinstance(value, list):
        return [_untag(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _INTEGER in value:
        return int(value[_INTEGER])
    if _NUMBER in value:
        return float(value[_NUMBER])
    if _BYTES in value:
        return base64.b64decode(value[_BYTES])
    return {key: _untag(item) for key, item in value.items()}


def allows_missing_values(source: str) -> bool:
    """Whether an expression's author has said what to do without a value, by writing `??` or `?.`."""
    return "??" in source or "?." in source
