from typing import Annotated, Literal

from fastapi import Path
from pydantic import StringConstraints
from typing_extensions import TypedDict

from headrace.llm.agent_loop import models
from headrace.runtime import Agent
from headrace.security.keys import Key
from headrace.server.api.common import Body, Items, Json, TheAgent, api_router

router = api_router("keys")
Name = Annotated[
    str, Path(pattern=r"^[\w.-]{1,100}$", description="A provider, or the NAME of a ${secret.NAME}.")
]
Value = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=65536)]


class NewKey(Body):
    value: Value


class Candidate(Body):
    value: Value | None = None
    """A key to try without storing it. By default, the one in use."""


class KeyInfo(TypedDict):
    name: str
    kind: str
    """The kind of provider, or `secret`."""
    address: str | None
    source: Literal["store", "environment", "settings"] | None
    """Null if there is no key."""


class StoredKey(TypedDict):
    name: str
    address: str | None


class RemovedKey(TypedDict):
    name: str


class ValidatedKey(TypedDict):
    name: str
    models: list[str]


@router.get("/keys")
async def list_keys(agent: TheAgent) -> Json[Items[KeyInfo]]:
    """Each provider with where its key comes from, and each named secret. Never a value."""
    providers = agent.engine.service(models).providers()
    items: list[KeyInfo] = [
        {"name": each.name, "kind": each.kind, "address": each.address, "source": each.key_source}
        for each in providers
    ]
    secrets = set(agent.engine.secrets.keys.names()) - {each.name for each in providers}
    items += [
        {"name": name, "kind": "secret", "address": None, "source": "store"} for name in sorted(secrets)
    ]
    return Json({"items": items})


@router.put("/keys/{name}")
async def set_key(agent: TheAgent, name: Name, key: NewKey) -> Json[StoredKey]:
    """A provider's key is only ever sent to the address that the provider has now."""
    name, address = _provider(agent, name)
    agent.engine.secrets.keys.set(name, Key(agent.engine.secrets.hide(key.value), address))
    return Json({"name": name, "address": address})


@router.delete("/keys/{name}")
async def remove_key(agent: TheAgent, name: Name) -> Json[RemovedKey]:
    agent.engine.secrets.keys.remove(_provider(agent, name)[0])
    return Json({"name": name})


@router.post("/keys/{name}/validate")
async def validate_key(agent: TheAgent, name: Name, candidate: Candidate | None = None) -> Json[ValidatedKey]:
    """Checks a key by asking the provider to list its models."""
    key = candidate.value if candidate else None
    return Json(
        {
            "name": name,
            "models": await agent.engine.service(models).list_models(_provider(agent, name)[0], key),
        }
    )


@router.get("/providers/{name}/models")
async def list_models(agent: TheAgent, name: Name) -> Json[Items[str]]:
    return Json({"items": await agent.engine.service(models).list_models(name)})


def _provider(agent: Agent, name: str) -> tuple[str, str | None]:
    """The provider that a name means in any letter case, and its address. A named secret has none."""
    known = (
        each
        for each in agent.engine.service(models).providers(unused_too=True)
        if each.name.casefold() == name.casefold()
    )
    return next(((each.name, each.address or each.name) for each in known), (name, None))
