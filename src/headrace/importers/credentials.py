"""Keeps the credentials in an imported file out of its YAML."""

import base64
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, unquote_plus

_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|credential|authorization|cookie$|token$|(?:api|access|private|auth|app|license).?key"
    r"|^(?:key|keydata|pass|pwd|appid|sig|signature|auth|headervalue)$",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"(\w+://)?((?:(?!\{\{)[^/?#\s])*)@")
_PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=([^&#\s{]+)(?=[&#\s]|$)")
_IN_TEXT = re.compile(
    r"""(?<![\w-])([\w-]++)[\\"'\]]*+\s*+[:=]\s*+(\\?["'`])((?:Bearer |Basic )?[^\s"'`$]{8,}?)\2"""
)
LEFT_OUT = "(left out)"
REFUSAL = "It holds a credential, which is left out. Put ${secret.NAME} on the node that sends it."


def is_secret(name: object) -> bool:
    return _SECRET_NAME.search(str(name)) is not None


def split_login(url: str) -> tuple[str, tuple[str, str] | None]:
    """Split a URL into the URL without its login, and the user and password."""
    login = _LOGIN.match(url)
    if login is None:
        return url, None
    user, _, password = login[2].partition(":")
    return (login[1] or "") + url[login.end() :], (unquote(user), unquote(password))


def basic(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def with_secret_query(url: str, keep: Callable[[str, str], str]) -> str:
    """`keep` takes a parameter's name and value, and returns what stands in its place."""
    return _PARAMETER.sub(
        lambda found: (
            f"{found[1]}={keep(found[1], unquote_plus(found[2]))}" if is_secret(found[1]) else found[0]
        ),
        url,
    )


def without_secrets_in(text: str) -> str:
    """A script or other text, without logins in URLs and without quoted values that are named like credentials."""
    text = re.sub(r"(?<=://)[^/@\s:\"'`$+]*:[^/@\s\"'`$]+@", f"{LEFT_OUT}@", text)
    text = re.sub(
        r"""(?<=[?&])([\w.-]+)=[\w.~%-]{8,}""",
        lambda found: f"{found[1]}={LEFT_OUT}" if _names_credential(found[1]) else found[0],
        text,
    )
    return _IN_TEXT.sub(
        lambda found: found[0].replace(found[3], LEFT_OUT) if _names_credential(found[1]) else found[0], text
    )


def without_secrets(value: Any) -> Any:
    """Remove the credentials from a node's settings, so that a placeholder can keep them."""
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if not isinstance(value, dict):
        return without_secrets_in(value) if isinstance(value, str) else value
    # A rule or header names its field in one key, and holds the value in another.
    labels = (value.get(key) for key in ("p", "name", "keyType", "keyValue"))
    is_labelled = "cred" in value.values() or any(
        isinstance(label, str) and _names_credential(label) for label in labels
    )
    hidden = ("to", "v", "value", "valueValue") if is_labelled else ()
    return {
        key: LEFT_OUT if (is_secret(key) or key in hidden) and item else without_secrets(item)
        for key, item in value.items()
    }


def _names_credential(name: str) -> bool:
    """Whether a name in a script means a credential.

    There, `key`, `auth` and `pass` are too common to count.
    """
    return is_secret(name) and name.lower() not in ("key", "auth", "pass")
