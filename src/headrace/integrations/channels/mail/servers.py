"""The address of an IMAP or SMTP server, and how the connection to it is protected."""

import ssl
from dataclasses import dataclass, field
from functools import cache
from typing import Literal
from urllib.parse import unquote, urlsplit

from headrace.common.errors import HeadraceError
from headrace.web.addresses import is_loopback

Protocol = Literal["imap", "smtp"]
_PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    begins_with_tls: bool
    folder: str
    username: str = ""
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str, protocol: Protocol) -> "Server":
        wrong = HeadraceError("bad_settings", f"write {protocol}s://HOST, or {protocol}://HOST for STARTTLS")
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise wrong from None
        if parts.scheme not in (protocol, f"{protocol}s") or not parts.hostname:
            raise wrong
        if parts.username or parts.password:
            raise HeadraceError("bad_settings", 'give "username" and "password" as settings, not in the URL')
        folder = unquote(parts.path.strip("/")) or "INBOX"
        return cls(parts.hostname, port or _PORTS[parts.scheme], parts.scheme != protocol, folder)

    @property
    def may_be_plain(self) -> bool:
        return not self.begins_with_tls and is_loopback(self.host)

    def tls_context(self) -> ssl.SSLContext:
        """A server that may be plain needs no valid certificate. Local servers often sign their own."""
        return _tls_context(None if self.may_be_plain else ssl.get_default_verify_paths())

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@cache
def _tls_context(trusted: ssl.DefaultVerifyPaths | None) -> ssl.SSLContext:
    if trusted:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
