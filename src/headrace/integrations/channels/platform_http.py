"""HTTP calls to a platform, with errors that tell the outbox whether a message may be sent again."""

from http import HTTPStatus
from typing import Any

from headrace.common.errors import HeadraceError, status_is_ambiguous
from headrace.common.values import to_json
from headrace.engine.backend import Backend
from headrace.integrations.http.client import HttpClient, Request, Response
from headrace.integrations.http.policy import AddressPolicy
from headrace.integrations.http.retry_after import retry_after
from headrace.integrations.http.urls import parse_url


def _client(engine: Backend) -> HttpClient:
    return HttpClient(AddressPolicy(engine.settings.network.allow))


async def request(
    engine: Backend,
    method: str,
    url: str,
    headers: dict[str, str] | None = None,
    *,
    json: Any = None,
    body: bytes | None = None,
) -> Response:
    """Call an address that the project's settings name. Header names are in lower case."""
    headers = headers or {}
    if json is not None:
        body, headers = to_json(json), headers | {"content-type": "application/json; charset=utf-8"}
    return await engine.service(_client).request(Request(method, parse_url(url), headers, body, False))


def refusal(response: Response, message: str, wait: float | None = None) -> HeadraceError:
    """The error for a response that is not a success. `wait` is what its body says of when to try again."""
    status = response.status
    return HeadraceError(
        "channel_error",
        message,
        # A token that is refused can be replaced, so its messages wait.
        transient=status in (401, 408, 429) or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED),
        cut_off=status_is_ambiguous(status, has_retry_after=status == 503),
        retry_after=wait or retry_after(response.headers),
    )
