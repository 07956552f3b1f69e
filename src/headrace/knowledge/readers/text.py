"""Plain text and Markdown."""

import re
from contextlib import suppress

import yaml
from charset_normalizer import from_bytes
from markdown_it import MarkdownIt

from headrace.knowledge.readers.document import Document, Section, unreadable
from headrace.knowledge.readers.html import read_fragment

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)
_MARKDOWN = MarkdownIt("commonmark").enable("table")


def decode(content: bytes) -> str:
    if (match := from_bytes(content).best()) is None:
        raise unreadable("It is not text in any known encoding. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", str(match))


def read_text(content: bytes) -> Document:
    return Document([Section(decode(content).strip())])


def read_markdown(content: bytes) -> Document:
    text, metadata = decode(content), {}
    with suppress(yaml.YAMLError):  # Then it is only text between two rules.
        if (found := _FRONT_MATTER.match(text)) and type(
            fields := yaml.load(found[1], yaml.BaseLoader)
        ) is dict:
            text, metadata = text[found.end() :], fields
    document = read_fragment(_MARKDOWN.render(text))
    document.metadata = metadata
    if isinstance(title := metadata.get("title"), str):
        document.title = title
    return document
