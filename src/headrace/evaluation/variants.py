"""What an evaluation compares: each of some models, on each of some versions of the flows."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from headrace.authoring.drafts import Drafts
from headrace.common.errors import HeadraceError
from headrace.engine import ids
from headrace.flow.graph import Graph, Sources
from headrace.knowledge.copies import copy_documents
from headrace.knowledge.service import Knowledge
from headrace.nodes.knowledge.search_knowledge import SearchKnowledge
from headrace.runtime import Agent
from headrace.store.rows import OWN_SCOPE
from headrace.testing.sandbox import Subject, open_sandbox

OpenAgent = Callable[[], Awaitable[Agent]]
"""Gives the real agent, only to read from. An evaluation that needs no stored data never calls it."""


@dataclass(frozen=True)
class Variant:
    name: str
    version: str
    subject: Subject
    graph: Graph


@asynccontextmanager
async def warmed_up(variants: Sequence[Variant]) -> AsyncIterator[list[Subject]]:
    """Load the models and index the knowledge once, so that no trial's latency or cost includes that."""
    nodes = (node for variant in variants for node in variant.graph.nodes.values())
    collections = {node.settings.collection for node in nodes if isinstance(node, SearchKnowledge)}
    async with open_sandbox(variants[0].subject) as (library, _):
        if collections:
            await copy_documents(library.engine.environment.project_data, library.database)
        for name in collections:
            with suppress(HeadraceError):  # The trials that need the collection report it.
                await library.engine.service(Knowledge).search(name, name, 1, {})
        subjects = [replace(each.subject, library=library if collections else None) for each in variants]
        for subject in subjects:
            async with open_sandbox(subject) as (agent, _):
                await agent.warm_up()
        yield subjects


async def load_variants(
    base: Subject, models: Sequence[str], versions: Sequence[str], open_agent: OpenAgent
) -> list[Variant]:
    variants = []
    for version in dict.fromkeys(versions or ["files"]):
        sources = None if version == "files" else await _stored_sources(await open_agent(), version)
        for model in dict.fromkeys(models) or [None]:
            if model is not None and base.models:
                base.models.check(model)
            subject = replace(base, sources=sources, model=model)
            _, graph, _ = await asyncio.to_thread(subject.load)
            name = " on ".join(filter(None, (model, version if versions or not model else None)))
            # The texts are kept, so that an edit during the evaluation does not change what is measured.
            variants.append(Variant(name, version, replace(subject, sources=graph.sources), graph))
    return variants


async def _stored_sources(agent: Agent, version: str) -> Sources:
    engine = agent.engine
    if version == "drafts":
        drafts = {flow.file: flow.draft for flow in Drafts(agent).all().values() if flow.draft is not None}
        return agent.project.read()[0] | drafts
    if version == "deployed":
        if not (live := engine.state.get(OWN_SCOPE, "version")):
            raise HeadraceError("not_found", "Nothing is deployed yet. Run: headrace deploy")
        return await engine.versions.sources(live)
    try:
        return await engine.versions.sources(ids.read(version, "version"))
    except HeadraceError as error:
        raise HeadraceError(
            error.code, f"{error.message} Name files, drafts, deployed, or a version's id."
        ) from None
