"""The subprocess that evaluates JSONata, Mustache, YAML and JSON Schema, within time and memory limits."""

import pickle
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from jsonata import Jsonata, Utils
from jsonschema import Draft7Validator, validators
from mystace import MustacheRenderer
from referencing import Registry

from headrace.common import limits
from headrace.common.values import from_python, pack, to_text
from headrace.common.yaml_values import YamlError, YamlReader

MEMORY_BYTES = 512 * limits.MIB
ANSWER_BYTES = 32 * limits.MIB
_HTML = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;"}
_ESCAPES = str.maketrans(_HTML | {character: f"&#x{ord(character):X};" for character in "/`="})
_JSON_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\t": r"\t", "\r": r"\r", "\f": r"\f", "\b": r"\b"})
_LENGTH = re.compile(r"\.length(?=\s*\}\})")


class _OutOfTime(BaseException):
    """Not an Exception, so that no library catches it as an error of its own."""


if sys.platform == "win32":
    import faulthandler

    def _set_up_limits() -> None: ...

    def _set_time_limit(seconds: float) -> None:
        faulthandler.cancel_dump_traceback_later()
        if seconds:
            faulthandler.dump_traceback_later(seconds + 1, exit=True)

else:
    import resource

    def _set_up_limits() -> None:
        def interrupt(*_: object) -> NoReturn:
            raise _OutOfTime

        signal.signal(signal.SIGPROF, interrupt)
        with suppress(ValueError):  # It is lower already, or this system has no such limit.
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))

    def _set_time_limit(seconds: float) -> None:
        """Set the time limit.

        The second timer kills the process if a library is too busy to notice the first.
        """
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds and seconds + 1)


def serve() -> None:
    _set_up_limits()
    with suppress(EOFError, BrokenPipeError):
        while True:
            request, seconds = pickle.load(sys.stdin.buffer)
            started = time.process_time()
            try:
                _set_time_limit(seconds)
                answer: bytes | None = _respond(*request)
                _set_time_limit(0)
            except _OutOfTime:
                _set_time_limit(0)
                answer = None
            pickle.dump((answer, time.process_time() - started), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _respond(language: str, *given: Any) -> bytes:
    """Pack `[True, reason]` for a failure, `[False, value]` for a result, or `[False]` for `undefined`."""
    try:
        if len(answer := pack([False, *_LANGUAGES[language](*given)])) <= ANSWER_BYTES:
            return answer
        reason = f"the result is larger than {ANSWER_BYTES // limits.MIB} MiB"
    except MemoryError:
        reason = f"it needs more than {MEMORY_BYTES // limits.MIB} MiB of memory"
    except Exception as error:  # Each library has errors of its own, and all are the script's to handle.
        reason = f"{error!s:.500}"
    return pack([True, f"{language}: {reason}"])


@lru_cache(maxsize=5000)
def _parse_jsonata(expression: str) -> Any:
    parsed = Jsonata(expression)
    parsed.validate_input = parsed.output_convert_nulls = False
    return parsed


def _jsonata(
    expression: str, input: Any, names: dict[str, Any], variables: dict[str, dict[str, Any]]
) -> list[Any]:
    parsed = Jsonata.CURRENT.jsonata = _parse_jsonata(expression)
    frame = Jsonata.Frame(None)
    functions = {
        "flowContext": lambda name, *_: variables["flow"].get(name),
        "globalContext": lambda name, *_: variables["global"].get(name),
        "env": lambda name: variables["env"].get(name, ""),
        "clone": lambda value: value,
    }
    frame.bindings |= names | {name: Jsonata.JLambda(function) for name, function in functions.items()}
    value = parsed.evaluate(input, frame)
    return [] if value is None else [from_python(Utils.convert_nulls(value))]


class _Object(dict[str, Any]):
    """As JavaScript sees an object: true even if it is empty, and with the length of each list and text in it."""

    def __bool__(self) -> bool:
        return True

    @classmethod
    def of(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [cls.of(item) for item in value]
        if not isinstance(value, dict):
            return value
        seen = cls({key: cls.of(item) for key, item in value.items()})
        for key, item in value.items():
            if isinstance(item, list | str | bytes | dict):
                seen[f"{key}:length"] = item.get("length") if isinstance(item, dict) else len(item)
        return seen


def _as_javascript_writes(value: Any) -> str:
    if isinstance(value, list):
        return ",".join("" if item is None else _as_javascript_writes(item) for item in value)
    return "[object Object]" if isinstance(value, dict) else to_text(value)


@lru_cache(maxsize=5000)
def _parse_mustache(template: str) -> Any:
    return MustacheRenderer.from_template(_LENGTH.sub(":length", template))


def _mustache(template: str, view: Any, is_json: bool) -> list[Any]:
    def write(value: Any) -> str:
        return _as_javascript_writes(value).translate(_JSON_ESCAPES if is_json else {})

    return [_parse_mustache(template).render(_Object.of(view), write, lambda text: text.translate(_ESCAPES))]


def _yaml(text: str) -> list[Any]:
    reader = YamlReader(text)
    try:
        value = reader.read()
    except YamlError as error:
        reader.errors.append((error.line, error.message))
    for line, message in reader.errors:
        raise ValueError(f"line {line}: {message}")
    return [value]


def _schema(schema: dict[str, Any], value: Any) -> list[Any]:
    validator = validators.validator_for(schema, default=Draft7Validator)
    validator.check_schema(schema)
    errors = validator(schema, registry=Registry()).iter_errors(value)  # Empty, so no $ref is fetched.
    return [
        [{"path": error.json_path, "keyword": error.validator, "message": error.message} for error in errors]
    ]


_LANGUAGES: dict[str, Callable[..., list[Any]]] = {
    "JSONata": _jsonata,
    "Mustache": _mustache,
    "YAML": _yaml,
    "JSON Schema": _schema,
}

if __name__ == "__main__":
    serve()
