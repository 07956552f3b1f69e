"""`jwksUrl`: a webhook checks tokens with the keys that their issuer publishes."""

import asyncio
import base64

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from headrace.integrations.http import jwks

FLOW = """
    nodes:
      - {type: webhookTrigger, name: in, authentication: {type: jwt, audience: shop, %s}}
      - {type: webhookResponse, name: out, body: "{{in.auth.sub}}"}
      - {type: chatTrigger, name: chat}
    edges: [{source: in, target: out}]
"""
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


def published(algorithm):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(KEYS[algorithm].public_key(), True) | {
        "kid": algorithm
    }


def signed(algorithm="ES256", kid=None, key=None, **claims):
    header = {} if kid is False else {"kid": kid or algorithm}
    token = jwt.encode({"sub": "ann", "aud": "shop"} | claims, key or KEYS[algorithm], algorithm, header)
    return {"authorization": f"Bearer {token}"}


class Issuer:
    def __init__(self, project, site):
        self._project, self._site = project, site
        self.now, self.keys = 0, [published("ES256")]
        site.answer = self.publish

    def publish(self, _):
        return web.json_response({"keys": self.keys})

    @property
    def fetches(self):
        return len(self._site.received)

    async def status(self, headers, **options):
        return (await self._project.http.post("/webhook/in", headers=headers, **options)).status_code


@pytest.fixture
async def issuer(project, site):
    issuer, url = Issuer(project, site), f'jwksUrl: "{site.url}/keys"'
    project.settings(
        f"channels: {{site: {{kind: web, authentication: {{type: jwt, audience: shop, {url}}}}}}}"
    )
    agent = await project.open(FLOW % url)
    agent.engine.service(jwks.KeySets).now = lambda: issuer.now
    return issuer


async def test_callers_share_one_fetch_also_with_a_channel_and_after_a_deploy(project, issuer):
    issuer.keys = [{"kty": "unknown"}, "nonsense", *map(published, KEYS)]
    large = {"content": b"x" * 300_000}
    assert await asyncio.gather(*(issuer.status(signed(each), **large) for each in KEYS)) == [200] * 3
    assert (await project.http.get("/channels/site/messages", headers=signed())).status_code == 200
    project.flow("nodes: [{type: trigger, name: other}]", "other")
    await project.agent.deploy()
    assert (await project.http.post("/webhook/in", headers=signed())).text == "ann"
    assert issuer.fetches == 1


async def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(issuer):
    assert await issuer.status(signed(kid=False)) == 200
    issuer.keys.append(published("RS256"))
    assert await issuer.status(signed("RS256")) == 200
    del issuer.keys[0]
    issuer.now += jwks.FRESH_SECONDS
    assert [await issuer.status(signed(each)) for each in ("ES256", "RS256")] == [401, 200]


async def test_unknown_keys_cause_few_fetches(issuer):
    assert {await issuer.status(signed(kid=f"k{number}")) for number in range(20)} == {401}
    assert (issuer.fetches, await issuer.status(signed())) == (3, 200)
    issuer.now += jwks.SECONDS_BETWEEN_FETCHES
    assert {await issuer.status(signed(kid=f"k{number}")) for number in range(20)} == {401}
    assert issuer.fetches == 4


async def test_a_wrong_token_is_refused(issuer):
    secret = b"a secret that anybody can read in the key set"
    issuer.keys += [
        {"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(secret).decode()},
        published("RS256") | {"alg": "RS256"},
        published("EdDSA") | {"use": "enc"},
    ]
    for headers in ({}, {"authorization": "Bearer x.y.z"}):
        assert (await issuer.status(headers), issuer.fetches) == (401, 0)
    for headers in (
        signed(exp=1),
        signed(aud="another"),
        signed(key=ec.generate_private_key(ec.SECP256R1())),
        signed("HS256", "shared", secret),
        signed("HS256", "ES256", secret),
        signed("RS256", "ES256"),
        signed("PS256", "RS256", KEYS["RS256"]),
        signed("EdDSA"),
    ):
        assert await issuer.status(headers) == 401


@pytest.mark.parametrize(
    ("answer", "cause"), [({"status": 502}, "status 502"), ({"text": "<html>"}, "not a JSON Web Key Set")]
)
async def test_while_the_key_server_is_away_known_keys_work_for_a_day(project, issuer, site, answer, cause):
    assert await issuer.status(signed()) == 200
    site.answer = lambda _: web.Response(**answer)
    issuer.now += jwks.FRESH_SECONDS
    assert await issuer.status(signed()) == 200
    issuer.now += jwks.USABLE_SECONDS
    response = await project.http.post("/webhook/in", headers=signed())
    assert (response.status_code, response.headers["retry-after"]) == (503, "10")
    assert f"{site.url}/keys" in response.text and cause in response.text
    from_afar = await project.http.post("/webhook/in", headers=signed() | {"x-forwarded-for": "203.0.113.9"})
    assert from_afar.status_code == 503 and site.url not in from_afar.text
    site.answer = issuer.publish
    assert await issuer.status(signed()) == 200


@pytest.mark.parametrize(
    ("settings", "problem"),
    [("jwksUrl: login.example/keys", "https://"), ("jwksUrl: 'https://a.example', secret: x", "not both")],
)
def test_bad_settings_are_named(project, settings, problem):
    project.flow(FLOW % settings)
    assert problem in project.problems()[0]
