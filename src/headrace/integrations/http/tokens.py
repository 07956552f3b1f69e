"""Opens the sealed tokens in an HTTP request, and seals the tokens in its response."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from headrace.common.bodies import escape_for, read_content_type
from headrace.integrations.http.cookies import cookie_of, without_attributes
from headrace.security import token_detection
from headrace.security.sealed_tokens import (
    MARK,
    REDACTED,
    Kind,
    change_text,
    conceal,
    conceal_in_replies,
    has_sealed_token,
)
from headrace.security.secrets import is_sensitive
from headrace.security.token_delivery import Delivery

if TYPE_CHECKING:
    from headrace.integrations.http.client import Request, Response

_LOGIN_PATH = re.compile(
    r"(log-?[io]n|sign[_-]?in|token|auth|oauth2|authenticat(e|ion)|authori[sz]e(_account)?|refresh)(\.\w+)?/?$",
    re.IGNORECASE,
)
_LOGIN_FIELD = re.compile(rb'(?:^|["&<:])(?:password|grant_?type|client_?secret)["=>]', re.IGNORECASE)
_LONGEST_LOGIN = 16_384
_PUBLIC_HEADER = re.compile(
    r"authenticate$|^access-control-|rate-?limit|tokens|scopes?$|expir|(cache|surrogate)-key"
)
_CREDENTIAL_COOKIE = re.compile(r"sess|sid$|auth|token|jwt|login|remember", re.IGNORECASE)
_RANDOM = re.compile(r"(?!.*(?:@|%40))(?=.*\d).{16,}")
_in_url = partial(quote, safe="")


def open_url(delivery: Delivery, address: str) -> str:
    if MARK not in address:
        return address
    path, mark, query = address.partition("?")
    fields = [delivery.open(each, each.partition("=")[0], _in_url) for each in query.split("&")]
    return f"{delivery.open(path, '', _in_url)}{mark}{'&'.join(fields)}"


def open_header(delivery: Delivery, name: str, value: str) -> str:
    if name == "cookie" and MARK in value:  # The value may be a whole Set-Cookie header.
        value = without_attributes(value)
    scheme, _, encoded = value.partition(" ")
    if scheme.lower() == "basic":  # A script may have encoded the sealed token in Base64.
        with suppress(ValueError):
            if has_sealed_token(login := b64decode(encoded, validate=True)):
                encoded = b64encode(delivery.open(login, name, is_header=True)).decode()
                delivery.trace(encoded, REDACTED)
                return f"{scheme} {encoded}"
    return str(delivery.open(value, name, is_header=True))


def open_body(delivery: Delivery, body: Any, content_type: str) -> Any:
    """Open the sealed tokens in a body. Returns the same object if there are none."""
    if not has_sealed_token(body):
        return body
    body = conceal_in_replies(body, "headers", "cookies")
    if isinstance(body, dict):
        return delivery.open_fields(body)
    # Text under a JSON type is sent as a JSON string, and so is escaped later.
    is_final = isinstance(body, bytes) or (
        isinstance(body, str) and read_content_type(content_type).format != "json"
    )
    return delivery.open(body, "", escape_for(content_type) if is_final else str)


def seal_response(delivery: Delivery, request: "Request", response: "Response") -> "Response":
    is_login = response.status < 400 and _is_login(request)
    body, headers = conceal(response.body), conceal(response.headers)
    if is_login or token_detection.may_hold_token(body):
        body = change_text(body, partial(_seal_body, delivery, is_login))
    headers = {name: _seal_header(delivery, name, value) for name, value in headers.items()}
    cookies = [_seal_cookie(delivery, conceal(line), is_login) for line in response.cookies]
    body, headers = delivery.reseal([body, headers])
    return replace(response, body=body, headers=headers, cookies=cookies)


def _is_login(request: "Request") -> bool:
    path = request.url.raw_path
    if _LOGIN_PATH.search(path.removesuffix("s") if request.method == "POST" else path):
        return True
    sent = (request.url.raw_query_string.encode(), (request.body or b"")[:_LONGEST_LOGIN])
    return any(map(_LOGIN_FIELD.search, sent))


def _seal_body(delivery: Delivery, is_login: bool, text: str) -> str:
    apis = token_detection.apis_named_in(text) if is_login else []
    return token_detection.seal_in_text(text, partial(delivery.seal, apis=apis), is_login=is_login)


def _seal_header(delivery: Delivery, name: str, value: str) -> str:
    if not is_sensitive(name) or _PUBLIC_HEADER.search(name):
        return value
    return delivery.seal(value, "cursor" if token_detection.is_cursor(name) else "withheld")


def _seal_cookie(delivery: Delivery, line: str, is_login: bool) -> str:
    """Seal a cookie's value. Its name and attributes stay readable, so that a script can parse the line."""
    name, value = cookie_of(line)
    is_credential = _CREDENTIAL_COOKIE.search(name) or (is_login and _RANDOM.fullmatch(value))
    kind: Kind = "withheld" if is_credential else "cookie"
    _, semicolon, attributes = line.partition(";")
    return f"{name}={delivery.seal(value, kind)}{semicolon}{attributes}"
