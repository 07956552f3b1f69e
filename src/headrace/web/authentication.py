"""How a webhook's caller proves who they are."""

import base64
import hmac
import logging
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from headrace.common.errors import HeadraceError
from headrace.config.settings import Settings
from headrace.security.secrets import Secrets
from headrace.web.request import Principal, Request
from headrace.web.signatures import SCHEMES, first_header, is_same

log = logging.getLogger("headrace")
_SIGNATURE_HEADERS = ("x-hub-signature-256", "x-signature-256", "x-signature")
_CLOCK_SKEW = 30
_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
PUBLIC_KEY_ALGORITHMS = [
    "EdDSA",
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
]


class Authentication(Settings):
    type: Literal["none", "bearer", "basic", "header", "hmac", "jwt", "stripe", "slack", "twilio", "standard"]
    secret: str | None = None
    """Write it as `${secret.NAME}`. For `jwt`, the shared secret or a PEM public key."""
    username: str | None = None
    """For `basic`. Without it, the secret is `user:password`."""
    header: str | None = None
    """For `header`, by default X-API-Key. For `hmac`, by default X-Hub-Signature-256 or X-Signature."""
    algorithm: Literal["sha1", "sha256", "sha512"] = "sha256"
    """For `hmac`, which signs the raw body in hex or base64."""
    jwks_url: str | None = None
    """For `jwt`, in place of a secret: where the issuer publishes its public keys."""
    audience: str | None = None
    """For `jwt`."""
    issuer: str | None = None
    """For `jwt`."""

    @model_validator(mode="after")
    def _require_secret(self) -> Self:
        if self.jwks_url:
            if self.type != "jwt" or self.secret:
                raise ValueError("jwksUrl is for the type jwt, which takes that or a secret, but not both")
            if not self.jwks_url.startswith(("https://", "http://", "${")):
                raise ValueError("jwksUrl must be an address such as https://login.example/jwks.json")
        elif self.type != "none" and not self.secret:
            raise ValueError(
                f'{self.type} needs a secret, such as {{type: {self.type}, secret: "${{secret.NAME}}"}}'
            )
        return self

    def identify(self, request: Request, secrets: Secrets) -> Principal | None:
        """Authenticate the caller. Returns None if the request is signed and its body has not been read yet."""
        scheme = SCHEMES.get(self.type)
        if not request.is_read and (scheme.may_pass if scheme else self._signature)(request.headers):
            return None
        if scheme:
            scheme.verify(request, self._secret(secrets))
            return Principal("caller", {"type": self.type})
        return Principal("caller", self._verify(secrets, request.headers, request.body))

    def _verify(self, secrets: Secrets, headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
        """Check the credentials, and return what is known about the caller: for `jwt`, the token's claims."""
        secret = self._secret(secrets)
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        scheme, credentials = scheme.lower(), credentials.strip()
        if self.type == "jwt" and scheme == "bearer":
            # The key decides the algorithms, so that a public key is never used as a shared secret.
            is_public = secret.lstrip().startswith("-----BEGIN")
            return self.claims_of(
                credentials, secret, PUBLIC_KEY_ALGORITHMS if is_public else _SECRET_ALGORITHMS
            )
        if self.type == "bearer" and scheme == "bearer" and is_same(credentials, secret):
            return {"type": "bearer"}
        if self.type == "basic" and scheme == "basic":
            login = f"{self.username}:{secret}" if self.username else secret
            if is_same(credentials, base64.b64encode(login.encode()).decode()):
                return {"type": "basic", "username": login.partition(":")[0]}
        if self.type == "header" and is_same(headers.get((self.header or "x-api-key").lower(), ""), secret):
            return {"type": "header"}
        if self.type == "hmac" and self._is_signed(secret, headers, body):
            return {"type": "hmac"}
        raise self.refusal()

    def _secret(self, secrets: Secrets) -> str:
        """The expanded secret. If it is unset or empty, every caller is refused."""
        try:
            if secret := secrets.expand(self.secret or ""):
                return secrets.hide(secret)
        except HeadraceError as error:
            log.error("A webhook refuses every caller. %s", error.message)
        raise self.refusal()

    def refusal(self, message: str = "The request's credentials are missing or wrong.") -> HeadraceError:
        scheme = {"basic": 'Basic realm="webhook"', "bearer": "Bearer", "jwt": "Bearer"}.get(self.type)
        challenge: dict[str, Any] = {"www_authenticate": scheme} if scheme else {}
        return HeadraceError("unauthorized", message, **challenge)

    def _signature(self, headers: Mapping[str, str]) -> str:
        if self.type != "hmac":
            return ""
        return first_header(headers, (self.header.lower(),) if self.header else _SIGNATURE_HEADERS)

    def _is_signed(self, secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        given = self._signature(headers).removeprefix(f"{self.algorithm}=")
        digest = hmac.digest(secret.encode(), body, self.algorithm)
        return is_same(given.lower(), digest.hex()) or is_same(given, base64.b64encode(digest).decode())

    def claims_of(self, token: str, key: Any, algorithms: list[str]) -> dict[str, Any]:
        """Verify a JWT."""
        import jwt

        try:
            return jwt.decode(
                token, key, algorithms, audience=self.audience, issuer=self.issuer, leeway=_CLOCK_SKEW
            )
        # Claims are checked after the signature, so only the holder of a genuine token is told why.
        except jwt.ExpiredSignatureError:
            raise self.refusal("The token has expired.") from None
        except jwt.InvalidAudienceError:
            raise self.refusal(
                "The token's aud claim must match the webhook's authentication.audience."
            ) from None
        except jwt.InvalidIssuerError:
            raise self.refusal(
                "The token's iss claim must match the webhook's authentication.issuer."
            ) from None
        except (jwt.PyJWTError, TypeError, ValueError):
            raise self.refusal() from None
