"""What is remembered beyond a conversation's turns: facts about customers, and summaries of long histories."""

from typing import Literal, NamedTuple

from headrace.store.rows import Kind
from headrace.store.tables import table

MIGRATION = """
    CREATE TABLE facts (
        customer TEXT NOT NULL, trust TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, author TEXT NOT NULL,
        updated {real} NOT NULL, PRIMARY KEY (customer, trust, name)
    );
    CREATE TABLE summaries (
        customer TEXT NOT NULL, flow TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, turns {integer} NOT NULL,
        text TEXT NOT NULL, PRIMARY KEY (customer, flow, kind, id)
    )
"""
Trust = Literal["verified", "named", "test"]
Author = Literal["model", "staff"]


@table("facts", key=3, customer=("customer",))
class FactRow(NamedTuple):
    customer: str
    trust: Trust
    """How its runs know the customer. Someone who only names a verified customer's id gets none of their facts."""
    name: str
    value: str
    author: Author
    updated: float


@table("summaries", key=4, customer=("customer",))
class SummaryRow(NamedTuple):
    customer: str
    flow: str
    kind: Kind
    id: str
    turns: int
    """How many of the history's first turns it covers."""
    text: str
