"""Staff's view of the facts about a customer, and their corrections."""

from typing_extensions import TypedDict

from headrace.engine import facts, ids
from headrace.engine.backend import Backend
from headrace.engine.clock import iso
from headrace.store import listings
from headrace.store.memories import Author, FactRow, Trust


class Fact(TypedDict):
    name: str
    value: str
    author: Author
    """A model cannot change what staff have written."""
    trust: Trust
    """Which of the customer's runs see it: those that verify their id, those that only name it, or test runs."""
    updatedAt: str


async def read(engine: Backend, customer: str) -> list[Fact]:
    return [
        {
            "name": row.name,
            "value": row.value,
            "author": row.author,
            "trust": row.trust,
            "updatedAt": iso(row.updated),
        }
        for row in await engine.store.find(FactRow, customer)
    ]


async def correct(engine: Backend, customer: str, name: str, value: str, trust: Trust | None = None) -> None:
    trust = trust or await _usual_trust(engine, customer)
    rows = await engine.store.find(FactRow, customer, trust)
    name = next((row.name for row in rows if facts.is_same_name(row.name, name)), name.strip())
    facts.require_within_limits(name, value, sum(row.name != name for row in rows))
    await engine.store.commit([FactRow(customer, trust, name, value.strip(), "staff", engine.clock.now())])


async def forget(engine: Backend, customer: str, name: str) -> None:
    rows = [row for row in await engine.store.find(FactRow, customer) if facts.is_same_name(row.name, name)]
    if not rows:
        raise ids.not_found(name, "fact")
    await engine.store.commit((), [(FactRow, row[:3]) for row in rows])


async def _usual_trust(engine: Backend, customer: str) -> Trust:
    """A new fact is for the verified customer, unless this id has only ever been named."""
    database = engine.store.database
    sql = "SELECT 1 FROM runs WHERE customer = ? AND verified_customer IS NOT NULL LIMIT 1"
    trusts = {row.trust for row in await engine.store.find(FactRow, customer)}
    if "verified" in trusts or await database.fetch(sql, (customer,), slow=True):
        return "verified"
    return "named" if "named" in trusts or await listings.runs(database, 1, customer=customer) else "verified"
