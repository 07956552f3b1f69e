from headrace.operations import customer_facts
from headrace.operations.customer_facts import Fact
from headrace.script.templates import as_identifier
from headrace.server.api.common import Body, Items, Json, TheAgent, api_router
from headrace.store.memories import Trust

router = api_router("customers")


class Correction(Body):
    name: str
    value: str
    trust: Trust | None = None
    """By default, as the customer is usually known."""


@router.get("/customer-memory/{id:path}")
async def get_customer_memory(agent: TheAgent, id: str) -> Json[Items[Fact]]:
    """The facts about a customer."""
    return Json({"items": await customer_facts.read(agent.engine, as_identifier(id, "The customer"))})


@router.put("/customer-memory/{id:path}")
async def set_fact(agent: TheAgent, id: str, fact: Correction) -> Json[Items[Fact]]:
    """Add or correct a fact. From then on no model can change it."""
    await customer_facts.correct(
        agent.engine, as_identifier(id, "The customer"), fact.name, fact.value, fact.trust
    )
    return await get_customer_memory(agent, id)


@router.delete("/customer-memory/{id:path}")
async def forget_fact(agent: TheAgent, id: str, name: str) -> Json[Items[Fact]]:
    await customer_facts.forget(agent.engine, as_identifier(id, "The customer"), name)
    return await get_customer_memory(agent, id)
