"""The bearer tokens for the server's own routes."""

import base64
import hashlib
import hmac
import os
import secrets
from functools import cached_property
from pathlib import Path

from headrace.common.errors import HeadraceError
from headrace.security.keys import load_or_create_token
from headrace.security.secrets import Secrets
from headrace.web.request import Principal, Request

_SCOPES = {"/api/mcp": "mcp", "/metrics": "metrics"}
"""The paths that have a scoped token, which is valid for no other path."""
_ADMIN, _CLIENT = Principal("admin"), Principal("client")


class Tokens:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.command = secrets.token_urlsafe(32)
        """For the command line on this machine, so that HEADRACE_TOKEN is never written to disk."""

    @cached_property
    def admin(self) -> str:
        return os.environ.get("HEADRACE_TOKEN") or load_or_create_token(self._file)

    @cached_property
    def scoped(self) -> dict[str, str]:
        """Derived from the admin's token, so that every server of a cluster has the same ones."""
        # scrypt keeps the holder of a scoped token from finding a weak HEADRACE_TOKEN by brute force.
        key = hashlib.scrypt(self.admin.encode(), salt=b"scoped tokens", n=2**14, r=8, p=1, dklen=32)
        digests = {scope: hmac.digest(key, scope.encode(), "sha256")[:30] for scope in _SCOPES.values()}
        return {
            scope: f"{scope}-{base64.urlsafe_b64encode(each).decode()}" for scope, each in digests.items()
        }

    def identify(self, request: Request, secrets: Secrets) -> Principal | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip().encode() if scheme.lower() == "bearer" else b""
        scope = _SCOPES.get(request.path.rstrip("/"))
        if scope == "metrics" and request.is_local:
            return _CLIENT
        if any(hmac.compare_digest(given, each.encode()) for each in (self.command, self.admin)):
            return _ADMIN
        if scope and hmac.compare_digest(given, self.scoped[scope].encode()):
            return _CLIENT
        wanted = (
            f'the "{scope}" token from /api/scoped-tokens'
            if scope
            else "the token that the server printed, or HEADRACE_TOKEN,"
        )
        raise HeadraceError(
            "unauthorized", f"Send {wanted} as Authorization: Bearer.", www_authenticate="Bearer"
        )
