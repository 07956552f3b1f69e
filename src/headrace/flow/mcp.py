"""The `mcpServers` and `mcp` sections of headrace.yaml."""

from headrace.flow.settings import Settings


class McpServerSettings(Settings):
    pass


class McpSettings(Settings):
    pass
