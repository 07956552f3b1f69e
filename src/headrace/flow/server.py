"""The `server` section of headrace.yaml."""

from pydantic import Field

from headrace.flow.settings import Settings


class ServerSettings(Settings):
    origins: list[str] = Field(default_factory=list)
    """Other sites whose pages may call the server."""
    hosts: list[str] = Field(default_factory=list)
    """Other host names under which the server may be called."""
