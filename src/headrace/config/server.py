"""The `server` section of headrace.yaml."""

from ipaddress import ip_network
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from headrace.common import limits
from headrace.config.settings import Settings
from headrace.security.secrets import REFERENCE


def as_base_url(url: str) -> str:
    url = url.strip().rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError(f'"{url}" is not an address such as https://example.com/agents')
    return url


def _check_network(text: str) -> str:
    try:
        return str(ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError(f'"{text}" is not an address or a range, such as 10.0.0.0/8') from None


class PublicCallerSettings(Settings):
    requests_per_minute: int = Field(default=600, ge=1)
    """From one address. They may all come at once."""
    total_requests_per_minute: int = Field(default=12_000, ge=1)
    """From all public callers together."""
    max_body_mib: int = Field(default=8, ge=1, le=limits.BODY_BYTES // limits.MIB, alias="maxBodyMiB")
    """The largest body, after decompression."""


class ServerSettings(Settings):
    origins: list[str] = Field(default_factory=list)
    """Other sites whose pages may call the server."""
    hosts: list[str] = Field(default_factory=list)
    """Other host names under which the server may be called."""
    public_url: (
        Annotated[str, AfterValidator(lambda url: url if REFERENCE.search(url) else as_base_url(url))] | None
    ) = None
    """Where callers reach the server through a proxy, such as `https://example.com/agents`."""
    trusted_proxies: list[Annotated[str, AfterValidator(_check_network)]] = Field(default_factory=list)
    """Addresses or ranges, besides loopback, whose X-Forwarded-For header is believed."""
    public_callers: PublicCallerSettings = Field(default_factory=PublicCallerSettings)
    """Ceilings for callers beyond this machine, at webhooks that have no authentication."""
