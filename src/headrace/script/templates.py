"""Settings that hold `{{ expressions }}`. Each kind escapes inserted values for the place where they go."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import quote

from pydantic_core import CoreSchema, core_schema

from headrace.common import limits
from headrace.common.bodies import escape_for, read_content_type
from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, to_json, to_text
from headrace.script.expressions import Expression
from headrace.script.javascript import Script
from headrace.script.scope import MISSING, Names, Scope
from headrace.security.sealed_tokens import MARK, SEALED_TOKEN, conceal
from headrace.security.secrets import REFERENCE, is_secret, is_sensitive, variable

_OPENING = re.compile(r"\{\{|\{((?:memory|system|state\.memory)(?:\.[\w$]+|\[\d+\])+)\}")
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*"|\[)')
_STRINGIFIED = re.compile(r"\s*\{\{\s*(JSON\.stringify\(.*\))\s*\}\}\s*", re.DOTALL)
_CLOSING = re.compile(r"(?=\}\})")
_ESCAPE = re.compile("%25(?=[0-9a-fA-F]{2})")


class Reference(NamedTuple):
    source: str
    name: str

    def __str__(self) -> str:
        return f"${{{self.source}.{self.name}}}"


Part = str | Expression | Reference
Render = Callable[[Scope], Any]


@dataclass(frozen=True)
class _Constant:
    value: Any

    def __call__(self, scope: Scope) -> Any:
        return self.value


def parse(text: str) -> list[str | Expression]:
    """Split text into what is literal and what is computed."""
    parts: list[str | Expression] = []
    position = 0
    while opening := _OPENING.search(text, position):
        found = (Expression(opening[1]), opening.end()) if opening[1] else _until_closing(text, opening.end())
        if found is None:
            raise ValueError(
                f'"{text[opening.start() :][:40]}" is never closed. For plain braces, write {{{{"{{{{"}}}}'
            )
        parts += [text[position : opening.start()], found[0]]
        position = found[1]
    return [part for part in [*parts, text[position:]] if part]


def _until_closing(text: str, start: int) -> tuple[Expression, int] | None:
    """An expression may itself hold `}}`, so it ends at the first pair that leaves it valid."""
    first_error = None
    for closing in islice(_CLOSING.finditer(text, start), 20):
        try:
            return Expression(text[start : closing.start()]), closing.start() + 2
        except ValueError as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return None


class Compiled:
    """A settings field that is compiled as it is validated."""

    schema: ClassVar[dict[str, Any]]
    expressions: list[Expression] | list[Script]

    def __init__(self, source: Any) -> None:
        self.source = source

    def may_read(self, *keys: str) -> bool:
        return any(each.may_read(keys) for each in self.expressions)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(cls._validate)

    @classmethod
    def _validate(cls, source: Any) -> Self:
        if source is None:
            raise ValueError("it is empty")
        return cls(source)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return dict(cls.schema)


class Template(Compiled):
    """Any value. Text that is exactly one expression keeps that expression's type."""

    schema: ClassVar[dict[str, Any]] = {"format": "template"}
    takes_secrets: ClassVar[bool] = False
    """True only where the value goes straight into an effect. Any template can read non-secret variables."""
    expressions: list[Expression]

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.expressions = []
        self.references: list[Reference] = []
        self.secrets: list[Reference] = []
        """The references that are credentials."""
        self.render: Render = self._compile(source)

    @classmethod
    def _validate(cls, source: Any) -> Self:
        template = super()._validate(source)
        template._refuse_secrets()
        return template

    def _refuse_secrets(self) -> None:
        if self.secrets and not self.takes_secrets:
            reference = self.secrets[0]
            message = (
                f"{reference} counts as a secret, and this setting would show or store it. "
                "Use it in the request or in the tool's parameters that need it"
            )
            is_by_name = reference.source == "env" and is_sensitive(reference.name)
            raise ValueError(message + ". If it is no secret, give the variable another name" * is_by_name)

    def texts_inserted(self, scope: Scope) -> list[str | bytes]:
        """The values of the template's expressions that are text or bytes."""
        values = (expression.find(scope) for expression in self.expressions)
        return [value for value in values if isinstance(value, str | bytes)]

    def _compile(self, source: Any) -> Render:
        if isinstance(source, dict):
            return self._object(source)
        if isinstance(source, list):
            items = [self._compile(item) for item in source]
            return lambda scope: [render(scope) for render in items]
        parts = self._parse(source) if isinstance(source, str) else []
        if all(isinstance(part, str) for part in parts):
            return _Constant(source)
        if len(parts) == 1 and isinstance(parts[0], Expression):
            return self._compile_lone_expression(parts[0])
        return lambda scope: self._join(parts, scope)

    def _object(self, source: dict[str, Any]) -> Render:
        fields = {key: self._compile(value) for key, value in source.items()}
        if any("{{" in key or REFERENCE.search(key) for key in source):
            keys = [self._compile(key) for key in source]
            pairs = list(zip(keys, fields.values(), strict=True))
            return lambda scope: {to_text(key(scope)): render(scope) for key, render in pairs}
        computed = [(key, render) for key, render in fields.items() if not isinstance(render, _Constant)]

        def render_object(scope: Scope) -> dict[str, Any]:
            rendered = source.copy()
            for key, render in computed:
                rendered[key] = render(scope)
            return rendered

        return render_object

    def _parse(self, text: str) -> list[Part]:
        parts: list[Part] = []
        for part in parse(text):
            if isinstance(part, Expression):
                self.expressions.append(part)
                parts.append(part)
                continue
            pieces = REFERENCE.split(part)
            parts.append(pieces[0])
            for source, name, literal in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
                self.references.append(reference := Reference(source, name))
                self.secrets += [reference] if is_secret(source, name) else []
                parts += [reference, literal]
        return [part for part in parts if part]

    def _compile_lone_expression(self, expression: Expression) -> Render:
        return expression.evaluate

    def _join(self, parts: list[Part], scope: Scope) -> str:
        text = ""
        for part in parts:
            if isinstance(part, str):
                text += part
            elif isinstance(part, Reference):
                text += self._fill(part, scope, text)
            else:
                text += self._insert(part, scope, text)
        return text

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        value = expression.evaluate(scope)
        # An object in a sentence is there to be read, so a token inside it is not meant to be used.
        return value if isinstance(value, str) else conceal(to_text(value), keeps_copies=True)

    def _fill(self, reference: Reference, scope: Scope, before: str) -> str:
        return scope.reference(*reference) if reference in self.secrets else variable(reference.name)


class Fields(Template):
    """An object whose values are templates, or one template that gives an object."""

    schema: ClassVar = {"type": ["object", "string"], "format": "template"}

    def __init__(self, source: Any) -> None:
        if not isinstance(source, dict | str):
            raise ValueError("write names with their values, such as {name: value}")
        super().__init__(as_structure(source))

    def fields(self, scope: Scope) -> dict[str, Any]:
        value = self.render(scope)
        if not isinstance(value, dict):
            raise HeadraceError(
                "bad_value", f"{self.source} must give an object, and gave {to_text(value):.80}."
            )
        return value


class Arguments(Fields):
    """A tool's arguments are stored, and shown for approval, so a secret is sealed in them until the call."""

    takes_secrets = True

    def _fill(self, reference: Reference, scope: Scope, before: str) -> str:
        return scope.sealed_reference(*reference) if reference in self.secrets else variable(reference.name)


class Text(Template):
    schema: ClassVar = {"type": "string", "format": "template"}
    takes_tokens: ClassVar[bool] = False
    render: Callable[[Scope], str]

    def __init__(self, source: Any) -> None:
        if isinstance(source, dict | list):
            raise ValueError("this must be text")
        super().__init__(to_text(source))
        self._refuse_secrets()
        if self.references and not (self.expressions or self.takes_secrets):
            # Fill the references now, so that a topic or a host from the environment is checked like a literal.
            with suppress(HeadraceError):
                self.source = self.render(Names({}))

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        text = super()._insert(expression, scope, before)
        return conceal(text, keeps_copies=True) if MARK in text and not self.takes_tokens else text

    def _compile_lone_expression(self, expression: Expression) -> Render:
        return lambda scope: self._insert(expression, scope, "")


class Prompt(Text):
    schema: ClassVar = {"type": "string", "format": "prompt"}

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        if expression.reads_memory and any(expression.find(scope) is unset for unset in (MISSING, None)):
            return "(not set)"
        return super()._insert(expression, scope, before)


class Identifier(Text):
    """An id that tells callers or actions apart, so that no part of it may be empty."""

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        from_caller = any(scope.from_caller(keys[0]) for keys in expression.paths)
        name = expression.source.partition(".")[2] if from_caller else expression.source
        value = expression.evaluate(scope)
        if isinstance(value, str) and MARK in value:  # Ids are shown, and a sealed token must not be.
            value = SEALED_TOKEN.sub(lambda found: hashlib.sha256(found[0].encode()).hexdigest()[:32], value)
        return as_identifier(value, name, "bad_request" if from_caller else "bad_value")


def as_identifier(value: Any, name: str, code: str = "bad_request") -> str:
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    text = to_text(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else ""
    if not text.strip() or len(text) > limits.KEY_LENGTH or not text.isprintable():
        raise HeadraceError(
            code,
            f'"{name}" is an id, so it must be a number or 1 to {limits.KEY_LENGTH} printable characters.',
        )
    return text


class PublicHeaders(Fields):
    def written(self, name: str) -> str | None:
        """A header's template, as the author wrote it."""
        fields = self.source.items() if isinstance(self.source, dict) else ()
        return next((str(value) for key, value in fields if key.lower() == name), None)

    def fields(self, scope: Scope) -> dict[str, str]:
        printable = "".join(map(chr, range(32, 127)))
        given = super().fields(scope).items()
        return {
            quote(name.lower(), safe="!#$&'*+^`|"): quote(_header_text(name, value), safe=printable)
            for name, value in given
            if value is not None
        }


def _header_text(name: str, value: Any) -> str:
    is_cookie = name.lower() == "cookie"
    if is_cookie and isinstance(value, dict):
        value = [f"{cookie}={to_text(each)}" for cookie, each in value.items()]
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ("; " if is_cookie else ", ").join(value)
    return to_text(value)


class Headers(PublicHeaders):
    takes_secrets = True

    def _fill(self, reference: Reference, scope: Scope, before: str) -> str:
        """Strip the value, because a secret that was read from a file often ends in a line break."""
        return super()._fill(reference, scope, before).strip()


class Query(Fields):
    takes_secrets = True


class Url(Text):
    """Inserted values are percent-encoded, unless one starts the URL and so is its base."""

    takes_secrets = True
    takes_tokens = True
    _PAST_HOST = re.compile(r"(?:[^/?#]*://|\$\{)[^/?#]*[/?#]")

    @property
    def has_computed_host(self) -> bool:
        opening = _OPENING.search(self.source)
        return opening is not None and not self._PAST_HOST.match(self.source[: opening.start()])

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        text = super()._insert(expression, scope, before)
        if not before:
            return text
        if not self._PAST_HOST.match(before):
            return quote(text, safe=":[]")
        if text in (".", "..") and "?" not in before:
            raise HeadraceError(
                "bad_value", f'{{{{{expression.source}}}}} is "{text}", which would change the path.'
            )
        return quote(text, safe="")

    def _fill(self, reference: Reference, scope: Scope, before: str) -> str:
        text = super()._fill(reference, scope, before)
        return _as_field(text) if "?" in before and before.endswith("=") else text


def _as_field(value: str) -> str:
    """Percent-encode a configured value for a query or form, keeping any escapes that it already has."""
    return _ESCAPE.sub("%", quote(value, safe=""))


class Body(Template):
    """A message body. JSON that is written as text is filled as a structure, so that it stays valid."""

    def __init__(self, source: Any, content_type: str | None = None) -> None:
        """With a `content_type`, what is inserted is escaped for it."""
        self._format = read_content_type(content_type).format if content_type else None
        self._escape = escape_for(content_type or "")
        super().__init__(as_structure(source))

    def for_type(self, content_type: str | None) -> Self:
        """The same body, escaping what is inserted as that type needs."""
        format, is_text = read_content_type(content_type or "").format, isinstance(self.source, str)
        if format == "markup" or (format == "form" and is_text and "=" in self.source):
            return type(self)(self.source, content_type)
        if format == "json" and is_text:
            if written := _STRINGIFIED.fullmatch(self.source):
                return type(self)(f"{{{{ JSON.parse({written[1]}) }}}}")
            if _STARTS_AS_JSON.match(self.source):
                raise HeadraceError("bad_value", "the body starts as JSON, and is not valid JSON.")
        if format == "lines" and is_text and _STARTS_AS_JSON.match(self.source):
            lines = [as_structure(line) for line in self.source.split("\n") if line.strip()]
            if any(isinstance(line, str) for line in lines):
                raise HeadraceError("bad_value", "each line of the body must be a JSON object or list.")
            return type(self)(lines)
        return self

    def _compile_lone_expression(self, expression: Expression) -> Render:
        return (lambda scope: self._insert(expression, scope, "")) if self._format else expression.evaluate

    def _insert(self, expression: Expression, scope: Scope, before: str) -> str:
        return self._escape(super()._insert(expression, scope, before))

    def _fill(self, reference: Reference, scope: Scope, before: str) -> str:
        text = super()._fill(reference, scope, before)
        return _as_field(text) if self._format == "form" else self._escape(text)


class RequestBody(Body):
    takes_secrets = True

    def _compile_lone_expression(self, expression: Expression) -> Render:
        """Do not escape a lone expression: it is the whole document or form, and not a value inside one."""
        return expression.evaluate


def as_structure(source: Any) -> Any:
    """Turn `{"a": "{{x}}", "b": {{y}}}` into an object of templates. Anything else stays as it is."""
    if not isinstance(source, str) or not _STARTS_AS_JSON.match(source):
        return source
    json, in_string = "", False
    for part in parse(source):
        if isinstance(part, str):
            json += part
            in_string ^= re.sub(r"\\.", "", part).count('"') % 2 == 1
        else:
            quoted = to_json(f"{{{{ {part.source} }}}}").decode()
            json += quoted[1:-1] if in_string else quoted
    with suppress(ValueError):
        return from_json(json)
    return source
