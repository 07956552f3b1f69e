"""Finds the credentials in a reply by the names of their fields.

It works on text, so the result is the same whether the body is then parsed, or kept as text or bytes.
"""

import html
import re
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import unquote_plus, urlsplit

_TOKEN = r"(?:\w{0,20}(?:access|refresh)|id|auth|authorization|session|bearer|oauth|api)[_-]?token|jwt"
_AFTER_A_LOGIN = r"[\w-]{0,30}(?:token|secret|jwt|(?:api|access)[_-]?key|session[_-]?id)"
_PAGING = re.compile(
    r"next|prev|page|paging|pagina|cursor|continu|marker|scroll|sync|delta|resum", re.IGNORECASE
)
_API_ADDRESS = re.compile(
    r'"(?:instance|api|server|base|upload|download)_?(?:url|uri|domain|endpoint)"\s*:\s*"(https?:[^"]+)"',
    re.IGNORECASE,
)
_JWT = re.compile(r"(eyJ[\w-]+\.eyJ[\w-]+\.)[\w-]{43,}")
_QUOTED_JWT = re.compile(rf'(?<="){_JWT.pattern}(?=")')
_FORM = re.compile(r"[\w.%-]+=\S*\s*")
_TOKEN_ALONE = re.compile(r'\s*"?([\w.~+/=-]{20,})"?\s*')

Seal = Callable[[str], str]


def is_cursor(name: str) -> bool:
    return _PAGING.search(name) is not None


def may_hold_token(data: bytes) -> bool:
    """A quick test, which spares most replies the search."""
    return any(word in data for word in (b"oken", b"OKEN", b"jwt", b"JWT", b"Jwt"))


def readable_part(token: str) -> str:
    """The header and claims of a signed JWT, which scripts read. They are of no use without the signature."""
    jwt = _JWT.fullmatch(token)
    return jwt[1] if jwt else "Bearer " * token.startswith("Bearer ")


def apis_named_in(text: str) -> list[str]:
    """The origins that an issuer names as the place to use its token, such as Salesforce's `instance_url`."""
    addresses = (
        urlsplit(found.replace("\\/", "/").replace("[", "")) for found in _API_ADDRESS.findall(text)[:4]
    )
    return [f"{each.scheme}://{each.netloc.lower().removesuffix(':443')}" for each in addresses]


def seal_in_text(text: str, seal: Seal, *, is_login: bool) -> str:
    """Seals the tokens in JSON, XML or a form. The reply to a login has more names that count, and any JWT."""
    if is_login and (alone := _TOKEN_ALONE.fullmatch(text)) and "=" not in alone[1].rstrip("="):
        return text.replace(alone[1], seal(alone[1]))
    in_json, in_xml, in_form = _patterns(is_login)

    def sealing(unescape: Callable[[str], str]) -> Callable[[re.Match[str]], str]:
        def replace(found: re.Match[str]) -> str:
            value = unescape(found["value"])
            if not _is_token(found["name"], value, is_login):
                return found[0]
            return found[0].removesuffix(found["value"]) + seal(value)

        return replace

    if _FORM.fullmatch(text):
        return in_form.sub(sealing(unquote_plus), text)
    text = in_xml.sub(sealing(html.unescape), in_json.sub(sealing(_unescape_json), text))
    return _QUOTED_JWT.sub(lambda found: seal(found[0]), text) if is_login else text


def seal_in_value(value: Any, seal: Seal, name: str = "") -> Any:
    """Seals the tokens in what a tool returned."""
    if isinstance(value, dict):
        return {key: seal_in_value(item, seal, key) for key, item in value.items()}
    if isinstance(value, list):
        return [seal_in_value(item, seal) for item in value]
    if not isinstance(value, str):
        return value
    return seal(value) if _is_token(name, value, False) else seal_in_text(value, seal, is_login=False)


def _is_token(name: str, value: str, is_login: bool) -> bool:
    """Whether a field holds a token. A short word or a phrase is more likely a label or an example."""
    if is_cursor(name) or value.startswith(("http://", "https://")):
        return False
    is_word = len(value) < 8 and not any(map(str.isdigit, value))
    if is_login:
        return not is_word
    if name.lower() == "token":
        return _JWT.fullmatch(value) is not None
    is_phrase = " " in value.removeprefix("Bearer ")
    return not is_word and not is_phrase and re.fullmatch(_TOKEN, name, re.IGNORECASE) is not None


@cache
def _patterns(is_login: bool) -> list[re.Pattern[str]]:
    name = f"(?P<name>{_AFTER_A_LOGIN if is_login else _TOKEN + '|token'})"
    in_json = rf'"{name}\\?"\s*:\s*\\?"(?P<value>(?:[^"\\\x00-\x1f]|\\/|\\u00[0-9a-f]{{2}})++)(?=\\?")'
    in_xml = rf"<(?:\w+:)?{name}>(?P<value>[^<\s]++)(?=</)"
    in_form = rf"(?:^|&){name}=(?P<value>[^&\s]+)"
    return [re.compile(each, re.IGNORECASE) for each in (in_json, in_xml, in_form)]


def _unescape_json(text: str) -> str:
    return re.sub(r"(?i)\\u00(..)|\\/", lambda found: chr(int(found[1], 16)) if found[1] else "/", text)
