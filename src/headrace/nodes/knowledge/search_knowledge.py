from typing import Any

from pydantic import Field

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.messages import ToolSpec
from headrace.common.values import to_text
from headrace.config.knowledge import FOLDER, CollectionName, declared_collections
from headrace.engine.backend import Backend
from headrace.engine.effects import Effect
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import EffectSettings
from headrace.llm.signatures import arguments_of_node
from headrace.nodes.knowledge.shared.access import knowledge, owner_of, warn_if_a_model_chooses
from headrace.script.scope import follow
from headrace.script.templates import Fields, Text

_QUERY = {"type": "string", "description": "A question, or the words to look for."}
_PASSAGE_FIELDS = ("text", "source", "title", "page", "score")


class SearchSettings(EffectSettings):
    collection: CollectionName
    """The name of a folder in `knowledge/`, or of an entry under `knowledge` in headrace.yaml."""
    query: Text | None = None
    """By default, the input's `query` or `message`. On a `knowledge` edge, the user's latest message."""
    limit: int = Field(default=5, ge=1, le=100)
    """The most passages to return."""
    filter: Fields | None = None
    """Only documents with these values of `source`, `folder` or their metadata. A list means any of its values."""


class SearchKnowledge(Node[SearchSettings]):
    """Finds passages in a collection of documents, by their words and their meaning.

    It sees shared documents, and those of the run's customer. Attach it as a `tool` to let the model search, or as
    `knowledge` to search before the model is called.
    """

    type_name = "searchKnowledge"
    category = "Knowledge"
    attaches_as, also_attaches_as = "knowledge", "tool"
    output_fields = ("passages",)
    needs_singleton = False

    @property
    def acts(self) -> bool:
        return False

    def check(self, check: Check) -> None:
        name = self.settings.collection
        known = declared_collections(check.root, check.settings.knowledge, check.graph.nodes.values())
        if name not in known:
            remedy = did_you_mean(name, known) or f" Make the folder {FOLDER}/{name}/."
            self.warn(f'there is no collection "{name}".{remedy}', "collection")
        warn_if_a_model_chooses(self, "filter", self.settings.filter)
        if self.settings.once_key:
            self.error("onceKey does not work on a search, which changes nothing.", "onceKey")

    async def warm_up(self, engine: Backend) -> None:
        await knowledge(engine).load_model(self.settings.collection)

    def default_spec(self) -> ToolSpec:
        arguments = arguments_of_node(self)
        if not self.settings.query:
            arguments["properties"]["query"] = _QUERY
            arguments["required"] = sorted({*arguments["required"], "query"})
        description = (
            f'Search the "{self.settings.collection}" documents. No passages means that they do not say.'
        )
        return ToolSpec(self.name, description, arguments)

    async def run(self, step: Step) -> Any:
        return await self.search(
            step, "search", "" if self.settings.query else _query_in(step.lookup("input"))
        )

    async def search(self, step: Step, name: str, default_query: str) -> Any:
        """Search as an effect of `step`, which may be the step of a node that this one is attached to."""
        settings, owner = self.settings, owner_of(step)
        query = settings.query.render(step) if settings.query else default_query
        filter = settings.filter.fields(step) if settings.filter else {}

        async def search(_: str) -> dict[str, Any]:
            found = await knowledge(step.engine).search(
                settings.collection, query, settings.limit, filter, owner
            )
            passages: list[Any] = found["passages"]
            return {"passages": [{field: each[field] for field in _PASSAGE_FIELDS} for each in passages]}

        arguments = {"collection": settings.collection, "query": query} | (
            {"filter": filter} if filter else {}
        )
        return await step.effect(
            name, Effect("knowledge", self.id, arguments, search, settings, True, node=self)
        )


def _query_in(input: Any) -> str:
    for query in (follow(input, ["query"]), follow(input, ["message"]), input):
        if isinstance(query, str | int | float):
            return to_text(query)
    raise HeadraceError("missing_value", 'There is nothing to search for. Set "query".')
