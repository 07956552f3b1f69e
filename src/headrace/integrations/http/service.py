"""The HTTP client that an engine shares. Its library is imported on first use."""

from typing import TYPE_CHECKING

from headrace.engine.backend import Backend
from headrace.integrations.http.policy import AddressPolicy

if TYPE_CHECKING:
    from headrace.integrations.http.client import HttpClient


def http(engine: Backend) -> "HttpClient":
    from headrace.integrations.http.client import HttpClient

    return HttpClient(AddressPolicy(engine.settings.network.allow))
