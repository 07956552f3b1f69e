"""The expression between `{{` and `}}`. Plain paths are read in Python, and the rest goes to JavaScript."""

import re
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.script.javascript import Script
from headrace.script.scope import MISSING, Keys, Scope, follow

_SEGMENT = r"""\??\.([\w$]+)|\[(\d+)\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]"""
_PATH = re.compile(rf"(?!(?:true|false|null|undefined)$)([^\W\d][\w-]*)((?:{_SEGMENT})*)")


class Expression:
    def __init__(self, source: str) -> None:
        self.source = source.strip()
        first, has_fallback, rest = self.source.partition("??")
        path = _PATH.fullmatch(first.strip())
        self._keys: Keys = (path[1], *map("".join, re.findall(_SEGMENT, path[2]))) if path else ()
        self._name, *self._rest = self._keys or ("",)
        self._fallback = Expression(rest) if path and has_fallback else None
        self._script = None if path else Script(self.source)

    @property
    def paths(self) -> list[Keys]:
        if self._script:
            return self._script.paths
        return [self._keys, *(self._fallback.paths if self._fallback else ())]

    @property
    def leading_path(self) -> Keys:
        """The path whose value it gives unchanged, unless a default takes its place. Empty for a script."""
        return self._keys

    def may_read(self, keys: Keys) -> bool:
        if self._script:
            return self._script.may_read(keys)
        is_on_path = all(own == key for own, key in zip(self._keys, keys, strict=False))
        return is_on_path or (self._fallback is not None and self._fallback.may_read(keys))

    @property
    def reads_memory(self) -> bool:
        return self._keys[:1] == ("memory",) or self._keys[:2] == ("state", "memory")

    def evaluate(self, scope: Scope, *, may_be_missing: bool = False) -> Any:
        if self._script:
            try:
                value = self._script.evaluate(scope)
            except HeadraceError:
                self._raise_if_missing_in_request(scope)
                raise
            if self._comes_from_missing_value(value, scope):
                value = MISSING
        else:
            value = follow(scope.lookup(self._name), self._rest)
            if self._fallback and (value is MISSING or value is None):
                value = self._fallback.evaluate(scope, may_be_missing=True)
        if value is MISSING and not may_be_missing:
            self._raise_if_missing_in_request(scope)
            remedy = f"If that is expected, write {{{{{self.source} ?? 'a default'}}}}."
            raise HeadraceError("missing_value", f"{{{{{self.source}}}}} has no value. {remedy}")
        return value

    def find(self, scope: Scope) -> Any:
        """The expression's value, or MISSING."""
        return self.evaluate(scope, may_be_missing=True)

    def _comes_from_missing_value(self, value: Any, scope: Scope) -> bool:
        """Whether the result comes from a missing value.

        JavaScript turns one into NaN (null here) or "undefined".
        """
        looks_missing = value is None or (isinstance(value, str) and ("undefined" in value or "NaN" in value))
        is_handled = looks_missing and re.search(r"\?|\|\||&&|typeof", self.source)
        if not looks_missing or is_handled:
            return False
        missing = (MISSING, None, "") if self._script and self._script.calculates else (MISSING,)
        return any(follow(scope.lookup(name), keys) in missing for name, *keys in self.paths)

    def _raise_if_missing_in_request(self, scope: Scope) -> None:
        for name, *keys in self.paths:
            if follow(scope.lookup(name), keys) is MISSING and scope.from_caller(name):
                raise HeadraceError("bad_request", f'The request has no "{".".join(keys)}".') from None
