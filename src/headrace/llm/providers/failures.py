"""Converts a provider's errors to HeadraceErrors that state the cause and the remedy."""

import re
from asyncio import CancelledError
from collections.abc import Awaitable, Iterator
from typing import TypeVar

import httpx2
from pydantic_ai import exceptions as library

from headrace.common.errors import HeadraceError
from headrace.common.messages import Request
from headrace.llm.providers.catalog import Endpoint
from headrace.security.secrets import REDACTED

_T = TypeVar("_T")
# A response with an unexpected shape can make an SDK raise one of these before it validates anything.
_UNREADABLE = (library.UnexpectedModelBehavior, TypeError, ValueError, AttributeError)
_FAILURES = (library.AgentRunError, library.UserError, httpx2.HTTPError, NotImplementedError, *_UNREADABLE)
# pydantic-ai recognises these errors by their codes, which compatible servers and gateways often leave out.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|maximum number of tokens"
    r"|prompt sequence length",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient[ _](quota|balance)|credit balance", re.IGNORECASE)
_REGION = re.compile(
    r"unsupported_country|\b(country|region|territory|location)\b.{0,40}not (supported|available)"
    r"|not (supported|available) in your (country|region)",
    re.IGNORECASE,
)
_NOT_SUPPORTED = re.compile(r"unsupported|not support|deprecated|only the default")
_BAD_KEY = re.compile(r"API[ _]key[ _](not valid|invalid|expired)", re.IGNORECASE)


async def translate_errors(work: Awaitable[_T], endpoint: Endpoint) -> _T:
    try:
        return await work
    except _FAILURES as error:
        failure = _explain(error, endpoint)
    # Raise outside the handler, so that the original error, which may quote the key, is not chained.
    raise failure


def may_be_billed(error: BaseException) -> bool:
    """Whether the model may have worked on a request that got no usable answer."""
    lost = (CancelledError, httpx2.ReadError, library.UnexpectedModelBehavior, AttributeError)
    return any(isinstance(link, lost) for link in _chain(error))


def refused_setting(error: HeadraceError, request: Request) -> str | None:
    """The setting that a model refuses although its name does not show that, as with a deployment's name."""
    said = error.message.lower() if error.code == "model_request" else ""
    if re.search(r"\btemperature\b", said) and (
        request.choice.temperature is None or _NOT_SUPPORTED.search(said)
    ):
        return "temperature"
    if "cache_control" in said:  # A gateway that does not pass it on to Claude.
        return "cache"
    # Over Chat Completions, current GPT models take tools only if they do not reason.
    return "reasoning" if "reasoning_effort" in said and "tools" in said and request.tools else None


def may_be_about_a_file(error: HeadraceError) -> bool:
    """Providers have no common code for a refused file, so any refused request may be one."""
    status = error.details.get("providerStatus")
    if error.code == "model_request":
        return status != 404 or "image" in error.message
    return status == 413 or (status == 500 and "image" in error.message)


def _explain(error: Exception, endpoint: Endpoint) -> HeadraceError:
    status = _status(error)
    said = _original_message(error)
    if endpoint.key:
        said = said.replace(endpoint.key, REDACTED)
    cause = f"{f'HTTP {status}: ' if status else ''}{' '.join(said.split())[:400].rstrip('.')}"
    wait = getattr(error, "retry_after", None)

    def failure(code: str, what: str, remedy: str, transient: bool = False) -> HeadraceError:
        message = f'The provider "{endpoint.provider}" {what} ({cause}). {remedy}'
        explained = HeadraceError(code, message, transient=transient, retry_after=wait)
        explained.details |= {"providerStatus": status} if status else {}
        return explained

    if isinstance(error, library.ModelQuotaExceededError) or status == 402 or _NO_CREDIT.search(str(error)):
        return failure(
            "model_rate_limit", "says that the quota is used up", "Check the plan and its billing."
        )
    if status in (400, 403) and _REGION.search(f"{said} {error}"):
        remedy = "Call it from a region that it serves, or choose another provider."
        return failure("model_config", "does not serve this machine's region", remedy)
    if status == 403 and not _BAD_KEY.search(said):
        remedy = (
            "Check that the account may use this model, and that no proxy or firewall blocks the request."
        )
        return failure("model_auth", "denied access", remedy)
    if isinstance(error, library.ModelAuthenticationError) or status == 401 or _BAD_KEY.search(said):
        what = "refused the API key" if endpoint.key else "wants an API key"
        return failure("model_auth", what, f"Store a valid one with: headrace keys set {endpoint.provider}")
    if isinstance(error, library.ModelRateLimitError) or status == 429:
        remedy = (
            f"Try again {f'in {wait:.0f} s' if wait else 'later'}, call it less often, or raise the limit."
        )
        return failure("model_rate_limit", "is limiting the rate of requests", remedy, transient=True)
    if isinstance(error, library.ModelContextWindowExceededError) or _TOO_LONG.search(said):
        remedy = "Shorten the prompt or the history, or choose a model with a larger context."
        return failure("context_overflow", "says that the prompt is too long", remedy)
    if isinstance(error, _UNREADABLE):
        remedy = 'Check that its "kind" and "baseUrl" are right.'
        return failure("model_reply", "sent a reply that cannot be read", remedy)
    if 300 <= status < 400:
        remedy = 'Redirects are not followed, to protect the API key. Set "baseUrl" to the final address.'
        return failure("model_config", "redirects elsewhere", remedy)
    if isinstance(error, library.ModelConnectionError | httpx2.TransportError):
        remedy = "Check the address and the network, and that the server is running."
        return failure(
            "model_unavailable", f"cannot be reached at {endpoint.address}", remedy, transient=True
        )
    if status == 404:
        remedy = 'Check the name of the model, and the provider\'s "baseUrl".'
        return failure("model_request", "does not know the model or the address", remedy)
    refused = isinstance(error, library.ModelRequestRejectedError | library.UserError | NotImplementedError)
    if status != 408 and status < 500 and (refused or status >= 400):
        return failure("model_request", "cannot take the request", "Fix that, or choose another model.")
    return failure("model_unavailable", "had a server error", "Try again later.", transient=True)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: Exception) -> int:
    codes = (getattr(link, "status_code", None) or getattr(link, "code", None) for link in _chain(error))
    return next((code for code in codes if isinstance(code, int)), 0)


def _original_message(error: Exception) -> str:
    """The provider's or the network's own error message, without the libraries' wrapping."""
    body = getattr(error, "body", None)
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(
        body or next((link for link in _chain(error) if isinstance(link, httpx2.TransportError)), error)
    )
