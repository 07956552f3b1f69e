"""Writes a message as a mail, in plain text and in HTML that runs and fetches nothing."""

import re
import textwrap
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from headrace.engine import ids
from headrace.integrations.channels.channel import Outgoing
from headrace.integrations.channels.mail.addresses import Person
from headrace.integrations.channels.mail.quotes import has_reply_prefix

_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_MEDIA_TYPE = re.compile(r"(?!multipart/|message/)[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII | re.IGNORECASE)
_SUBJECT_LENGTH = 78


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:", "tel:"))


_MARKDOWN = _Markdown("js-default", {"breaks": True})


def compose(message: Outgoing, author: Person, message_id: str) -> bytes:
    address, tokens = message.address, _parse(message.text)
    text, is_reply = _plain(SyntaxTreeNode(tokens)), "references" in address
    mail = EmailMessage(_POLICY.clone(utf8=not (author.address + address["to"]).isascii()))
    local, _, domain = author.address.rpartition("@")
    mail["From"] = Address(author.name, local, domain)
    mail.set_raw("To", address["to"])
    subject = _one_line(address.get("subject", ""))
    if subject:
        mail["Subject"] = subject if has_reply_prefix(subject) else f"Re: {subject}"
    else:
        mail["Subject"] = _subject_from(
            text or (message.files[0].get("filename", "") if message.files else "")
        )
    mail["Date"] = formatdate(ids.time_of(ids.read(message.id)), usegmt=True)
    # Set as text, a long id would be encoded, and no mail program would know it again.
    mail.set_raw("Message-ID", message_id)
    if references := address.get("references"):
        mail.set_raw("In-Reply-To", references[-1])
        mail.set_raw("References", "\n ".join(references))
    mail["Auto-Submitted"] = "auto-replied" if is_reply else "auto-generated"
    mail["X-Auto-Response-Suppress"] = "OOF, AutoReply"
    mail.set_content(text)
    html = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    mail.add_alternative(f'<div dir="auto">\n{html}</div>', subtype="html")
    mail.set_boundary(f"=_text_{message.id}")
    for file in message.files:
        is_usable = _MEDIA_TYPE.fullmatch(file["mediaType"])
        main, _, sub = (file["mediaType"] if is_usable else "application/octet-stream").partition("/")
        name = _one_line(file.get("filename", "")) or "file"
        mail.add_attachment(file["data"], maintype=main, subtype=sub, filename=name)
        mail.set_boundary(f"=_files_{message.id}")
    return mail.as_bytes()


def _one_line(text: str) -> str:
    """The library would decode "=?", and that could give a line break."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split()).replace("=?", "= ?")


def _subject_from(text: str) -> str:
    line = _one_line(text.strip().partition("\n")[0])
    return line if len(line) <= _SUBJECT_LENGTH else f"{textwrap.wrap(line[:200], _SUBJECT_LENGTH - 3)[0]}..."


def _parse(text: str) -> list[Token]:
    """An image becomes its description. Even as a link its address would be fetched, by a mail scanner."""
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        for child in token.children or ():
            if child.type == "image":
                child.type, child.children = "text", None
    return tokens


def _plain(node: SyntaxTreeNode) -> str:
    parts = [_plain(child) for child in node.children]
    match node.type:
        case "text" | "code_inline":
            return node.content
        case "fence" | "code_block":
            return node.content.rstrip("\n")
        case "softbreak" | "hardbreak":
            return "\n"
        case "hr":
            return "---"
        case "link":
            label, url = "".join(parts), str(node.attrs["href"])
            return label if label in (url, url.partition(":")[2]) else f"{label} ({url})"
        case "bullet_list" | "ordered_list":
            numbers = enumerate(parts, int(node.attrs.get("start", 1)))
            items = (f"{number}. {part}" if node.tag == "ol" else f"- {part}" for number, part in numbers)
            return "\n".join(item.replace("\n", "\n  ") for item in items)
        case "blockquote":
            return textwrap.indent("\n\n".join(parts), "> ")
        case "tr":
            return " | ".join(parts)
        case "list_item" | "table" | "thead" | "tbody":
            return "\n".join(parts)
    return ("\n\n" if node.is_root else "").join(parts)
