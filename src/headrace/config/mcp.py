"""The `mcpServers` and `mcp` sections of headrace.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from headrace.config.settings import Duration, JsonSchema, Settings


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Word = Annotated[str, BeforeValidator(_as_text)]


class McpServerSettings(Settings):
    type: Literal["stdio", "http"] | None = None
    """Follows from `command` or `url`. It is accepted because other programs' settings have it."""
    command: str | None = None
    """The program that Headrace starts, in the project's folder. No shell reads it."""
    args: list[Word] = Field(default_factory=list)
    env: dict[str, Word] = Field(default_factory=dict)
    """The program gets these and a few basics, such as PATH, and none of Headrace's other variables."""
    url: str | None = None
    """Where a server answers over streamable HTTP."""
    headers: dict[str, Word] = Field(default_factory=dict)
    """Write credentials as `${secret.NAME}`."""
    start_timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long it may take to start and to list its tools."""

    @model_validator(mode="after")
    def _require_one_way_to_reach_it(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give it either a "command" or a "url"')
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise ValueError("the URL must start with http:// or https://")
        if (self.args or self.env) if self.url else self.headers:
            raise ValueError('"args" and "env" go with a command, and "headers" with a URL')
        return self


class ServedFlow(Settings):
    flow: str
    """The stem of the flow's file. Write `file-stem/trigger` if it has several triggers."""
    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    """The tool's name. Defaults to `flow`."""
    description: str | None = None
    """Defaults to the flow's."""
    input_schema: JsonSchema | None = None
    """By default, the fields of the input that the flow's templates mention."""

    @model_validator(mode="after")
    def _require_an_object(self) -> Self:
        if self.input_schema and self.input_schema.setdefault("type", "object") != "object":
            raise ValueError('MCP needs an "inputSchema" of type object')
        return self


class McpSettings(Settings):
    flows: list[
        Annotated[
            ServedFlow, BeforeValidator(lambda given: {"flow": given} if isinstance(given, str) else given)
        ]
    ] = Field(default_factory=list)
    """The flows that MCP clients can call at /api/mcp."""
