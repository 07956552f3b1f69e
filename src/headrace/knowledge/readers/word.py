"""Word documents."""

from io import BytesIO

import mammoth

from headrace.knowledge.readers.document import Document, unreadable
from headrace.knowledge.readers.html import read_fragment

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


def refuse_encrypted(content: bytes) -> None:
    """Office keeps an encrypted file in the container of its older formats."""
    if content.startswith(_COMPOUND_FILE):
        raise unreadable("It is encrypted, or in an older Office format. Save it again without a password.")


def read_docx(content: bytes) -> Document:
    refuse_encrypted(content)
    html = mammoth.convert_to_html(
        BytesIO(content), style_map="p[style-name='Title'] => h1:fresh", convert_image=lambda _: []
    )
    return read_fragment(html.value)
