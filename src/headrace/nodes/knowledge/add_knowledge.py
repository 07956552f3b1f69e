import hashlib
from typing import Any, Self

from pydantic import model_validator

from headrace.common.errors import HeadraceError
from headrace.config.knowledge import CollectionName
from headrace.engine.effects import Effect
from headrace.engine.incoming import as_attachments
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import EffectSettings
from headrace.knowledge.content import EVERYONE, Owner
from headrace.knowledge.readers import format_of
from headrace.nodes.knowledge.shared.access import knowledge, owner_of, warn_if_a_model_chooses
from headrace.script.templates import Fields, Identifier, Template, Text


class AddSettings(EffectSettings):
    collection: CollectionName
    text: Text | None = None
    """The document, as text or Markdown. If `source` ends in `.html`, `.csv` or `.txt`, in that format."""
    file: Template | None = None
    """An uploaded or downloaded file, in place of `text`: PDF, DOCX, HTML, Markdown, text, CSV or XLSX."""
    source: Text | None = None
    """Its name in citations. It replaces an earlier document of that name. By default the file's name, or a hash."""
    title: Text | None = None
    metadata: Fields | None = None
    """Values that a search's `filter` can ask for."""
    customer: Identifier | None = None
    """The only customer who can find it. By default the run's customer, if it has one."""
    shared: bool = False
    """Let everyone find it, although the run has a customer."""
    idempotent: bool = True
    """Adding a document again only replaces it."""

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if (self.text is None) == (self.file is None):
            raise ValueError('give either "text" or "file"')
        if self.shared and self.customer:
            raise ValueError('a document with a "customer" cannot be "shared"')
        return self


class AddKnowledge(Node[AddSettings]):
    """Stores a document in a collection. The next search can find it.

    A customer's document is found only in their runs, and is exported and erased with them.
    """

    type_name = "addKnowledge"
    category = "Knowledge"
    attaches_as = "tool"
    output_fields = ("source", "passages")
    needs_singleton = False

    @property
    def adds_to(self) -> str:
        return self.settings.collection

    def check(self, check: Check) -> None:
        warn_if_a_model_chooses(self, "customer", self.settings.customer)

    async def run(self, step: Step) -> Any:
        settings, owner = self.settings, self._owner(step)
        content, name, media_type = self._document(step)
        source = (settings.source and settings.source.render(step)) or name or _hash_of(content)
        title = settings.title.render(step) if settings.title else None
        metadata = settings.metadata.fields(step) if settings.metadata else {}

        async def add(_: str) -> dict[str, Any]:
            format = format_of(name or source, media_type)
            if isinstance(content, str) and format in (".pdf", ".docx", ".xlsx"):
                format = ".md"  # The text was taken from such a file.
            passages = await knowledge(step.engine).add(
                settings.collection, source, content, format, title=title, metadata=metadata, owner=owner
            )
            return {"source": source, "passages": passages}

        arguments = {"collection": settings.collection, "source": source, "customer": owner.customer or None}
        arguments["text" if isinstance(content, str) else "file"] = (
            content if isinstance(content, str) else name
        )
        return await step.effect("add", Effect("knowledge", self.id, arguments, add, settings))

    def _owner(self, step: Step) -> Owner:
        own = owner_of(step)
        if self.settings.customer and (named := self.settings.customer.render(step)) != own.customer:
            return Owner(named, 1)
        return EVERYONE if self.settings.shared else own

    def _document(self, step: Step) -> tuple[str | bytes, str, str]:
        """Its content, file name and media type."""
        if self.settings.text:
            return self.settings.text.render(step), "", "text/markdown"
        given = self.settings.file and self.settings.file.render(step)
        match as_attachments({"data": given, "mediaType": ""} if isinstance(given, bytes) else given):
            case [{"data": bytes(data), "mediaType": str(media_type)} as file]:
                return data, file.get("filename", ""), media_type
        raise HeadraceError(
            "bad_value", '"file" must give one file. Download a link first, with httpRequest.'
        )


def _hash_of(content: str | bytes) -> str:
    return (
        "note-" + hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:10]
    )
