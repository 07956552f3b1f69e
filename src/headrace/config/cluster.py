"""The `cluster` section of headrace.yaml."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace.config.brokers import TlsSettings
from headrace.config.settings import Duration, Settings


class TemporalTlsSettings(TlsSettings):
    server_name: str | None = None
    """The name in the server's certificate, if it is not the host in `address`."""


class TemporalSettings(Settings):
    address: str
    """`host:7233`."""
    namespace: str = "default"
    api_key: str | None = None
    """Sent as a bearer token, and turns TLS on. Write it as `${secret.NAME}` or `${env.NAME}`."""
    tls: bool | TemporalTlsSettings | None = None
    """`true` trusts the system's authorities."""


def _address_alone(written: Any) -> Any:
    return {"address": written} if isinstance(written, str) else written


class ClusterSettings(Settings):
    database: str
    """`postgresql://user:password@host/name`. It takes `psql`'s parameters, as in `?sslmode=verify-full`."""
    temporal: Annotated[
        TemporalSettings, BeforeValidator(_address_alone, json_schema_input_type=str | TemporalSettings)
    ]
    """Its address, or the settings in full."""
    concurrency: int = Field(default=200, ge=1, le=20_000)
    """How many conversations one worker moves at once."""
    connections: int = Field(default=10, ge=2, le=1000)
    """The most connections that one process opens to the database for queries. It listens on one more."""
    failover: Annotated[Duration, Field(ge=2, le=600)] = 6
    """How long a worker may give no sign of life before its work goes to another."""
    servers_work: bool = True
    """Whether `headrace serve` also runs flows. If not, only `headrace worker` does."""
