"""The `brokers` section of headrace.yaml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from headrace.config.settings import Duration, Settings


def _version(written: Any) -> Any:
    return {"5.0": "5", "4": "3.1.1"}.get(str(written), str(written)) if written else None


class TlsSettings(Settings):
    ca: str | None = None
    """A PEM file of the authorities to trust instead of the system's. Paths start at the project's folder."""
    cert: str | None = None
    """A PEM file with the client's certificate, for a broker that asks for one."""
    key: str | None = None
    """A PEM file with that certificate's key, unless `cert` holds it too."""


class BrokerSettings(Settings):
    url: str
    """`mqtt://host:1883`, or `mqtts://host:8883` for TLS."""
    username: str | None = None
    password: str | None = None
    """Write it as `${secret.NAME}`."""
    version: Annotated[Literal["5", "3.1.1"] | None, BeforeValidator(_version)] = None
    """By default 5, and 3.1.1 with a broker that turns 5 down."""
    tls: TlsSettings | None = None
    client_id: str | None = None
    """Only for a broker that demands a certain one. The default is unique, and stays the same across restarts."""
    keep_alive: Annotated[Duration, Field(ge=1, le=65535)] = 30
    """How often a connection is tested."""
    session_expiry: Annotated[Duration, Field(lt=2**32)] = 86400
    """How long the broker keeps messages for Headrace while it is away."""
