"""Amazon Bedrock's Converse API, with an API key or with AWS's usual credentials."""

from functools import cached_property
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, NoCredentialsError
from pydantic_ai.messages import FileUrl
from pydantic_ai.models import Model
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from headrace.common.errors import HeadraceError
from headrace.common.messages import Reply, Request
from headrace.llm.providers.call import PROGRESS_SECONDS, Call
from headrace.llm.providers.client import Client

_CONFIG = Config(
    retries={"total_max_attempts": 1},
    connect_timeout=30,
    read_timeout=PROGRESS_SECONDS,
    max_pool_connections=128,
)


class BedrockClient(Client):
    media_types = (*Client.media_types, "video/", "application/vnd.", "application/msword")
    models_path = None

    @cached_property
    def provider(self) -> BedrockProvider:
        endpoint = self.endpoint
        try:
            # With a key, nothing is signed, so the SDK does not search for other credentials.
            sdk = boto3.Session().client(
                "bedrock-runtime",
                region_name=endpoint.region or "us-east-1",
                endpoint_url=endpoint.address,
                config=_CONFIG.merge(Config(signature_version=UNSIGNED if endpoint.key else "v4")),
            )
        except BotoCoreError as error:
            raise HeadraceError("model_config", f"The AWS settings cannot be used: {error}") from None
        self.transport.on_close.callback(sdk.close)
        return BedrockProvider(bedrock_client=sdk)

    def new_model(self, model_id: str) -> Model:
        return BedrockConverseModel(model_id, provider=self.provider)

    async def complete(self, model_id: str, call: Call) -> Reply:
        try:
            return await super().complete(model_id, call)
        except NoCredentialsError:
            name = self.endpoint.provider
            remedy = f'Run "headrace keys set {name}", or set up AWS credentials on this machine.'
            raise HeadraceError(
                "model_config", f'The provider "{name}" has no credentials. {remedy}'
            ) from None

    def extras(self, request: Request | None) -> dict[str, Any]:
        extras = super().extras(request)
        extras["extra_headers"] = self.authorization | extras.get("extra_headers", {})
        if body := extras.pop("extra_body", None):
            extras["bedrock_additional_model_requests_fields"] = body
        return extras

    def downloads_link(self, link: FileUrl) -> bool:
        return False
