"""The settings in headrace.yaml."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from headrace.common.provider_kinds import KINDS
from headrace.config.brokers import BrokerSettings
from headrace.config.channels import ChannelName, WrittenChannel
from headrace.config.cluster import ClusterSettings
from headrace.config.knowledge import CollectionName, CollectionSettings
from headrace.config.mcp import McpServerSettings, McpSettings
from headrace.config.models import ModelNames, RequestExtras
from headrace.config.server import ServerSettings
from headrace.config.settings import Duration, JsonSchema, Settings

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*KINDS]


class ProviderSettings(RequestExtras):
    kind: KindName | None = None
    """The wire format. A provider that is named after a kind needs none."""
    base_url: str | None = None
    """Where the provider answers, if not at its public address."""
    api_key: str | None = None
    """A `${env.NAME}` or `${secret.NAME}`. Without it, the key comes from `headrace keys`."""
    region: str | None = Field(default=None, pattern=r"^[\w${}.-]+$")
    """For Bedrock and Vertex. Defaults to `AWS_REGION` or `GOOGLE_CLOUD_LOCATION`."""
    project: str | None = None
    """For Vertex without a key, the Google Cloud project. Defaults to `GOOGLE_CLOUD_PROJECT`."""


class NetworkSettings(Settings):
    allow: list[str] = Field(default_factory=list)
    """Private hosts, addresses or ranges, each with or without a port, that a computed URL may reach."""


class LimitSettings(Settings):
    calls_per_destination: int = Field(default=128, ge=1)
    """How many calls may be under way to one host, tool or broker. The rest wait their turn."""
    waiting_megabytes: int = Field(default=256, ge=1)
    """How much data the runs in memory may hold. Past it, new runs are refused."""


class ProjectSettings(Settings):
    model: ModelNames | None = None
    """`provider:model`, or a list to try in order, for nodes that name none."""
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    brokers: dict[str, BrokerSettings] = Field(default_factory=dict)
    channels: dict[ChannelName, WrittenChannel] = Field(default_factory=dict)
    mcp_servers: dict[str, McpServerSettings] = Field(default_factory=dict)
    mcp: McpSettings = Field(default_factory=McpSettings)
    knowledge: dict[CollectionName, CollectionSettings] = Field(default_factory=dict)
    """Further sources for a collection of documents, or another embedding model."""
    memory: dict[str, JsonSchema] = Field(default_factory=dict)
    """Session memory fields, each a JSON Schema that is checked on every update."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables that scripts may read with `env.get`."""
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    server: ServerSettings = Field(default_factory=ServerSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    cluster: ClusterSettings | None = None
    """Only to share the work among several processes or machines."""
    retention: Duration | Literal["forever"] = 30 * 86400
    """How long finished runs are kept."""
