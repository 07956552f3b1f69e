"""Turns a broker's settings into an address, credentials and a TLS context."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.brokers import BrokerSettings, TlsSettings
from headrace.flow.checks import Check
from headrace.flow.node import AnyNode
from headrace.security.secrets import Secrets

if TYPE_CHECKING:
    from ssl import SSLContext

_VERSIONS = {"": None, "version=5": "5", "version=3.1.1": "3.1.1"}
_PORTS = {"mqtt": 1883, "tcp": 1883, "mqtts": 8883, "ssl": 8883}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_secure: bool
    version: str | None
    username: str | None
    password: str | None = field(repr=False)

    @classmethod
    def of(cls, settings: BrokerSettings, secrets: Secrets) -> "Address":
        url = secrets.expand(settings.url).strip()
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port or _PORTS[parts.scheme]
            is_secure = _PORTS[parts.scheme] == _PORTS["mqtts"]
            version = _VERSIONS[parts.query] or settings.version
            if not parts.hostname or parts.path.strip("/") or parts.fragment:
                raise ValueError
        except (ValueError, KeyError):
            raise HeadraceError(
                "bad_broker", "Its url must be mqtt://host:port or mqtts://host:port."
            ) from None
        if settings.tls and not is_secure:
            raise HeadraceError("bad_broker", 'It has "tls" settings, so its url must start with mqtts://.')
        username = secrets.expand(settings.username or "") or unquote(parts.username or "")
        password = secrets.hide(secrets.expand(settings.password or "") or unquote(parts.password or ""))
        return cls(parts.hostname, port, is_secure, version, username or None, password or None)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.is_secure else 'mqtt'}://{host}:{self.port}"


def tls_context(settings: TlsSettings | None, secrets: Secrets, root: Path) -> "SSLContext":
    import ssl

    tls = settings or TlsSettings()
    ca, cert, key = (name and root / secrets.expand(name) for name in (tls.ca, tls.cert, tls.key))
    if missing := [path for path in (ca, cert, key) if path and not path.is_file()]:
        raise HeadraceError("bad_broker", f"There is no file {missing[0]}.")
    context = ssl.create_default_context(cafile=ca or None)
    if cert:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(cert, key or None, password="")
    return context


def check_broker(check: Check, node: AnyNode, name: str) -> None:
    brokers = check.settings.brokers
    if name not in brokers:
        remedy = f' Add it to headrace.yaml: brokers: {{{name}: {{url: "mqtt://host:1883"}}}}'
        node.error(f'there is no broker "{name}".{did_you_mean(name, brokers) or remedy}', "broker")
        return
    try:
        Address.of(brokers[name], check.secrets)
    except HeadraceError as error:
        if error.code == "bad_broker":  # An unset reference is reported by the check of headrace.yaml.
            node.error(f'broker "{name}": {error.message}', "broker")
