"""Checks JWTs with the public keys that their issuer publishes at `jwksUrl`."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.common.values import from_json
from headrace.engine.backend import Backend
from headrace.integrations.http.service import http
from headrace.security.secrets import Secrets
from headrace.web.authentication import PUBLIC_KEY_ALGORITHMS, Authentication
from headrace.web.request import Principal, Request
from headrace.web.routes import Authenticator, IdentityPending

if TYPE_CHECKING:
    from jwt import PyJWK

log = logging.getLogger("headrace")
FRESH_SECONDS = 300
USABLE_SECONDS = 86_400
"""How long keys stay in use while their server is away."""
SECONDS_BETWEEN_FETCHES = 10
"""On average. Any caller can name an unknown key, and must not make this server flood the key server."""
_FETCHES_AT_ONCE = 3
_TIMEOUT_SECONDS = 5


def authenticator(engine: Backend, settings: Authentication | None) -> Authenticator | None:
    """What a route takes as its `authentication`."""
    if settings and settings.jwks_url:
        return _WithKeySet(settings, engine.service(KeySets), settings.jwks_url)
    return settings


class KeySet:
    """The keys at one address."""

    def __init__(self, engine: Backend, url: str, now: Callable[[], float], tasks: Tasks) -> None:
        self._engine, self._url, self._now, self._tasks = engine, url, now, tasks
        self._keys: list[tuple[PyJWK, list[str]]] = []
        """Each with the algorithms that it is for."""
        self._fetched_at = self._next_fetch_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self.fault: str | None = None

    def find(self, key_id: object) -> tuple["PyJWK", list[str]] | None:
        """A token need not name its key if there is only one."""
        if self._now() - self._fetched_at > USABLE_SECONDS:
            return None
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((each for each in self._keys if each[0].key_id == key_id), None)

    def refresh_for(self, key_id: object) -> asyncio.Task[None] | None:
        """Fetch the keys if they are old, or lack this one. Returns the fetch if the caller should wait for it."""
        now, is_known = self._now(), self.find(key_id) is not None
        if is_known and now - self._fetched_at < FRESH_SECONDS:
            return None
        if not self._fetching and now >= self._next_fetch_at:
            earliest = now - (_FETCHES_AT_ONCE - 1) * SECONDS_BETWEEN_FETCHES
            self._next_fetch_at = max(self._next_fetch_at, earliest) + SECONDS_BETWEEN_FETCHES
            self._fetching = self._tasks.spawn(self._fetch())
        return None if is_known and self.fault else self._fetching

    async def _fetch(self) -> None:
        try:
            self._keys, self._fetched_at = _signing_keys(await self._download()), self._now()
            self.fault = None
        except HeadraceError as error:
            fault = f"The keys at {self._url} could not be fetched. {error.message}"
            if not self.fault:
                log.error("%s", fault)
            self.fault = fault
        finally:
            self._fetching = None

    async def _download(self) -> bytes:
        from headrace.integrations.http import client, urls

        url = urls.parse_url(self._engine.secrets.expand(self._url))
        request = client.Request("GET", url, {"accept": "application/json"}, None, False)
        try:
            response = await asyncio.wait_for(self._engine.service(http).request(request), _TIMEOUT_SECONDS)
        except TimeoutError:
            raise HeadraceError("timeout", f"There was no answer within {_TIMEOUT_SECONDS} s.") from None
        if response.status != 200:
            raise HeadraceError("http_error", f"The answer had the status {response.status}.")
        return response.body


class KeySets:
    """Triggers that name one address share its keys, and keep them through a deploy."""

    def __init__(self, engine: Backend) -> None:
        self._engine, self._tasks = engine, Tasks()
        self._by_url: dict[str, KeySet] = {}
        self.now = time.monotonic

    def __getitem__(self, url: str) -> KeySet:
        if url not in self._by_url:
            self._by_url[url] = KeySet(self._engine, url, self.now, self._tasks)
        return self._by_url[url]

    async def close(self) -> None:
        self._tasks.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class _WithKeySet:
    def __init__(self, settings: Authentication, key_sets: KeySets, url: str) -> None:
        self._settings, self._keys = settings, key_sets[url]

    def identify(self, request: Request, secrets: Secrets) -> Principal:
        import jwt

        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            key_id = jwt.get_unverified_header(token.strip() if scheme.lower() == "bearer" else "").get("kid")
        except (jwt.PyJWTError, ValueError):
            raise self._settings.refusal() from None

        def verify() -> Principal:
            if found := self._keys.find(key_id):
                return Principal("caller", self._settings.claims_of(token.strip(), found[0].key, found[1]))
            if self._keys.fault:
                # Anybody can send a token, and the fault may name an inner host.
                message = self._keys.fault if request.is_local else "Tokens cannot be checked at the moment."
                raise HeadraceError("unavailable", message, retry_after=SECONDS_BETWEEN_FETCHES)
            raise self._settings.refusal("The token's kid names no key at authentication.jwksUrl.")

        if fetch := self._keys.refresh_for(key_id):
            raise IdentityPending(fetch, verify)
        return verify()


def _signing_keys(body: bytes) -> list[tuple["PyJWK", list[str]]]:
    import jwt

    try:
        published: list[Any] = [*from_json(body)["keys"]]
    except (ValueError, TypeError, KeyError):
        raise HeadraceError("bad_value", 'The answer is not a JSON Web Key Set, which has "keys".') from None
    keys = []
    for each in published:
        try:
            key = jwt.PyJWK(each)
        except (jwt.PyJWTError, ValueError, TypeError, KeyError, AttributeError):
            continue  # A set may hold keys of kinds that its reader does not know.
        # A shared secret that is published is no secret.
        if key.algorithm_name in PUBLIC_KEY_ALGORITHMS and key.public_key_use in (None, "sig"):
            keys.append((key, [key.algorithm_name] if "alg" in each else PUBLIC_KEY_ALGORITHMS))
    return keys
