"""Writes a message as a mail, in plain text and in HTML that runs and fetches nothing."""

import re
import textwrap
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from html import escape

from markdown_it import MarkdownIt

from headrace.engine import ids
from headrace.integrations.channels import rich_text
from headrace.integrations.channels.channel import Outgoing
from headrace.integrations.channels.mail.addresses import Person
from headrace.integrations.channels.mail.quotes import has_reply_prefix

_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_MEDIA_TYPE = re.compile(r"(?!multipart/|message/)[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII | re.IGNORECASE)
_SUBJECT_LENGTH = 78


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:", "tel:"))


_MARKDOWN = _Markdown("js-default", {"breaks": True}).disable("reference")


def compose(message: Outgoing, author: Person, message_id: str) -> bytes:
    address, text = message.address, _plain(message.text)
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
    mail["Auto-Submitted"] = "auto-replied" if "references" in address else "auto-generated"
    mail["X-Auto-Response-Suppress"] = "OOF, AutoReply"
    mail.set_content(text)
    mail.add_alternative(f'<div dir="auto">\n{_html(message.text)}</div>', subtype="html")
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


def _plain(markdown: str) -> str:
    spans = rich_text.parse(markdown).spans()
    return "".join(f"{span.text} ({span.url})" if span.url else span.text for span in spans)


def _html(markdown: str) -> str:
    """An image becomes text, because a mail program would fetch it."""
    if (tokens := rich_text.tokens_of(markdown, _MARKDOWN)) is None:
        return f"<pre>{escape(markdown)}</pre>"
    for token in tokens:
        for child in token.children or ():
            if child.type == "image":
                child.type, child.content = "text", f"{child.content} ({child.attrs['src']})"
    return str(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
