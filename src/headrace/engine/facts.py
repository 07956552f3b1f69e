"""Facts about a customer, which every flow and channel shares. Templates see them as `customer.memory`."""

import re
from typing import TYPE_CHECKING

from headrace.common.errors import HeadraceError
from headrace.flow.graph import TEST_RUN_SUFFIX
from headrace.store.memories import FactRow, Trust

if TYPE_CHECKING:
    from headrace.engine.run import Run

MOST_FACTS, NAME_LENGTH, VALUE_LENGTH = 100, 64, 1000


async def load(run: "Run") -> None:
    if customer := run.customer:
        run.facts = {row.name: row for row in await run.engine.store.find(FactRow, customer, _trust(run))}


def seen_by(run: "Run") -> dict[str, str]:
    """A run that has waited keeps the facts that it had then. Only staff's corrections reach it."""
    if (bookmark := run.session.bookmark) is None:
        return {name: row.value for name, row in run.facts.items()}
    return bookmark.facts | {name: row.value for name, row in run.facts.items() if row.author == "staff"}


def set_by_model(run: "Run", name: str, value: str | None) -> None:
    """Store a fact, or with None remove it. What staff have written is not the model's to change."""
    assert run.customer
    name = next((known for known in run.facts if is_same_name(known, name)), name.strip())
    if name in run.facts and run.facts[name].author == "staff":
        raise HeadraceError("not_allowed", f'Staff have set "{name}", so only they can change it.')
    key = (run.customer, _trust(run), name)
    others = {known: row for known, row in run.facts.items() if known != name}
    bookmarked = run.session.bookmark.facts if run.session.bookmark else {}
    if value is None:
        run.facts = others
        bookmarked.pop(name, None)
        run.journal.delete(FactRow, *key)
        return
    require_within_limits(name, value, len(others))
    row = FactRow(*key, run.engine.secrets.scrub_for_log(value), "model", run.now())
    run.facts, bookmarked[name] = others | {name: row}, row.value
    run.journal.put(row)


def is_same_name(one: str, other: str) -> bool:
    """A model writes `first_name` today and `First name` tomorrow."""
    return re.sub(r"[\W_]", "", one).casefold() == re.sub(r"[\W_]", "", other).casefold()


def require_within_limits(name: str, value: str, others: int) -> None:
    if not 0 < len(name) <= NAME_LENGTH or not name.isprintable():
        raise HeadraceError("bad_request", f"A fact's name is one line of at most {NAME_LENGTH} characters.")
    if not 0 < len(value.strip()) <= VALUE_LENGTH or "\0" in value:
        raise HeadraceError("bad_request", f"A fact is a text of 1 to {VALUE_LENGTH:,} characters.")
    if others >= MOST_FACTS:
        raise HeadraceError("bad_request", f"A customer has at most {MOST_FACTS} facts. Remove one first.")


def _trust(run: "Run") -> Trust:
    if run.trigger.flow.id.endswith(TEST_RUN_SUFFIX):
        return "test"
    return "verified" if run.verified_customer else "named"
