"""Reads a connection URL as `psql` does. asyncpg knows only some of its parameters."""

import configparser
import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from headrace.common.errors import HeadraceError

_CONNECT_SECONDS = 5
_VARIABLES = {
    "service": "PGSERVICE",
    "hostaddr": "PGHOSTADDR",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "channel_binding": "PGCHANNELBINDING",
    "require_auth": "PGREQUIREAUTH",
    "requiressl": "PGREQUIRESSL",
    "requirepeer": "PGREQUIREPEER",
    "gssencmode": "PGGSSENCMODE",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
    "sslsni": "PGSSLSNI",
}
_ONLY = {
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "min_protocol_version": ("3.0",),
    "replication": ("false", "off", "no", "0"),
    **dict.fromkeys(("requirepeer", "sslcrldir", "scram_client_key", "scram_server_key"), ()),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ()),
}
"""Parameters that can be honoured only with these values. Most ask for security, so another value is refused."""
_WITHOUT_EFFECT = (
    "client_encoding",  # Python's text always travels as UTF-8.
    "fallback_application_name",
    "load_balance_hosts",  # Only one host takes writes.
    "max_protocol_version",
    "sslcompression",
    "sslkeylogfile",
)
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    dsn: str
    """The URL without the parameters that asyncpg does not know."""
    hosts: list[str] | None
    """Addresses to use instead of the hosts' names."""
    ports: list[int] | None
    connect_seconds: float | None
    needs_channel_binding: bool
    socket_options: list[tuple[int, int, int]]

    @classmethod
    def read(cls, url: str) -> "PostgresUrl":
        """Parse a URL. Its parameters override its service file, which overrides the environment."""
        base, _, query = url.partition("?")
        written = dict(parse_qsl(query))
        given = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))}
        if service := written.pop("service", given.pop("service", None)):
            given |= _service(service)
        given |= written
        for name in _WITHOUT_EFFECT:
            given.pop(name, None)
        for name, values in _ONLY.items():
            if name in given and given.pop(name) not in values:
                raise _refusal(
                    f"Headrace supports {name} only as {' or '.join(values)}."
                    if values
                    else f"Headrace does not support {name}."
                )
        _normalize_tls(given)
        needs_binding = _needs_channel_binding(given)
        seconds = _number(given, "connect_timeout", _CONNECT_SECONDS)
        hosts, ports = _addresses(base, given)
        options = _socket_options(given)
        dsn = f"{base}?{urlencode(given, quote_via=quote)}"
        return cls(dsn, hosts, ports, seconds if seconds > 0 else None, needs_binding, options)


def _service(name: str) -> dict[str, str]:
    files = [os.environ.get("PGSERVICEFILE") or Path("~/.pg_service.conf").expanduser()]
    files += [Path(folder, "pg_service.conf")] if (folder := os.environ.get("PGSYSCONFDIR")) else []
    for file in files:
        services = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            services.read(file, "utf-8-sig")
        except configparser.Error:
            # The parser's own message may quote a password.
            raise _refusal(f"{file} is not a service file.") from None
        if name in services:
            return dict(services[name])
    raise _refusal(f'There is no service "{name}" in {files[0]}.')


def _normalize_tls(given: dict[str, str]) -> None:
    older_spellings = given.pop("requiressl", "0"), given.pop("ssl", "false")
    if older_spellings != ("0", "false") and given.get("sslmode") not in ("verify-ca", "verify-full"):
        given["sslmode"] = "require"
    if given.get("sslrootcert") == "system":
        if given.setdefault("sslmode", "verify-full") != "verify-full":
            raise _refusal("sslrootcert=system needs sslmode=verify-full.")
        if not (authorities := ssl.get_default_verify_paths().cafile):
            raise _refusal("This system has no file of authorities. Name one in sslrootcert.")
        given["sslrootcert"] = authorities


def _needs_channel_binding(given: dict[str, str]) -> bool:
    binding = given.pop("channel_binding", "prefer")
    if binding not in ("disable", "prefer", "require"):
        raise _refusal("channel_binding must be disable, prefer or require.")
    if methods := given.pop("require_auth", None):
        names = methods.split(",")
        allows_scram = "!scram-sha-256" not in names if methods.startswith("!") else "scram-sha-256" in names
        if not (allows_scram and binding == "require"):
            raise _refusal(
                "Headrace supports require_auth only if it allows scram-sha-256, with channel_binding=require."
            )
    return binding == "require"


def _addresses(base: str, given: dict[str, str]) -> tuple[list[str] | None, list[int] | None]:
    if not (addresses := given.pop("hostaddr", None)):
        return None, None
    if given.get("sslmode") == "verify-full":
        raise _refusal("Headrace does not support hostaddr with sslmode=verify-full. Leave hostaddr out.")
    hosts = urlsplit(base).netloc.rpartition("@")[2].split(",")
    ports = [urlsplit(f"//{host}").port for host in hosts]
    return addresses.split(","), [port or 5432 for port in ports] if any(ports) else None


def _socket_options(given: dict[str, str]) -> list[tuple[int, int, int]]:
    options = [(int(socket.SOL_SOCKET), int(socket.SO_KEEPALIVE), _number(given, "keepalives", 1))]
    for name, option in _TCP_OPTIONS.items():
        if (value := _number(given, name, 0)) > 0 and hasattr(socket, option):
            options.append((socket.IPPROTO_TCP, getattr(socket, option), value))
    return options


def _number(given: dict[str, str], name: str, default: int) -> int:
    try:
        return int(given.pop(name, default))
    except ValueError:
        raise _refusal(f"{name} must be a whole number.") from None


def _refusal(message: str) -> HeadraceError:
    return HeadraceError("bad_settings", message)
