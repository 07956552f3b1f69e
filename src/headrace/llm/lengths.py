"""How much of a prompt a message takes up, in characters."""

import re

from headrace.common.messages import Attachment, Message
from headrace.common.values import to_text

_TEXT_TYPE = re.compile(r"\s*(text/|application/(.+\+|x-)?(json|ndjson|xml|yaml|toml)\b)", re.IGNORECASE)
# A model reads an image or a page as one or two thousand tokens, and a larger file has more pages.
_SHORTEST_FILE = 5000
_FILE_BYTES_PER_CHARACTER = 100


def is_text(file: Attachment) -> bool:
    return "data" in file and _TEXT_TYPE.match(file.get("mediaType", "")) is not None


def texts_of(message: Message) -> list[str]:
    return [message["content"], *(to_text(call["arguments"]) for call in message.get("toolCalls", ()))]


def file_length(file: Attachment) -> int:
    size = len(file.get("data", b""))
    return size if is_text(file) else max(size // _FILE_BYTES_PER_CHARACTER, _SHORTEST_FILE)


def message_length(message: Message) -> int:
    if len(message) == 2:  # Most messages have only a role and a text.
        return len(message["content"])
    return sum(map(len, texts_of(message))) + sum(map(file_length, message.get("attachments", ())))


def text_length(message: Message) -> int:
    """The length of a message's text and text files. Images and documents are not counted."""
    return len(message["content"]) + sum(map(file_length, filter(is_text, message.get("attachments", ()))))
