"""Writes small PDF, DOCX and XLSX files."""

import zipfile
from io import BytesIO

OFFICE = "http://schemas.openxmlformats.org"


def pdf(*pages, is_encrypted=False, title=""):
    """Each page is a list of (x, y, text), drawn in that order."""
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    kids = []
    for page in pages:
        stream = "".join(f"BT /F1 10 Tf {x} {y} Td ({text}) Tj ET\n" for x, y, text in page)
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}endstream")
        resources = f"/Resources<</Font<</F1 3 0 R>>>>/Contents {len(objects)} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{resources}>>")
        kids.append(f"{len(objects)} 0 R")
    objects[1] = f"<</Type/Pages/Kids[{' '.join(kids)}]/Count {len(kids)}>>"
    objects.append(f"<</Title({title})>>")
    text, offsets = "%PDF-1.4\n", ""
    for number, body in enumerate(objects, 1):
        offsets += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    lock = (
        f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<01><01>]" * is_encrypted
    )
    size = len(objects) + 1
    trailer = f"trailer\n<</Size {size}/Root 1 0 R/Info {size - 1} 0 R{lock}>>\nstartxref\n{len(text)}\n%%EOF"
    return f"{text}xref\n0 {size}\n0000000000 65535 f \n{offsets}{trailer}".encode()


def docx(*blocks):
    """A block is (style, text), or a table as a list of rows."""

    def paragraph(style, text):
        return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'

    def table(rows):
        cells = ("".join(f"<w:tc>{paragraph('Normal', cell)}</w:tc>" for cell in row) for row in rows)
        return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"

    body = "".join(table(block) if isinstance(block, list) else paragraph(*block) for block in blocks)
    xml = f'<w:document xmlns:w="{OFFICE}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return _zipped({"word/document.xml": xml})


def xlsx(**sheets):
    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    def relations(kind, targets):
        kind = f"{OFFICE}/officeDocument/2006/relationships/{kind}"
        items = "".join(
            f'<Relationship Id="{id}" Type="{kind}" Target="{to}"/>' for id, to in targets.items()
        )
        return f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{items}</Relationships>'

    names = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="{name}"/>' for n, name in enumerate(sheets, 1))
    spaces = f'xmlns="{OFFICE}/spreadsheetml/2006/main" xmlns:r="{OFFICE}/officeDocument/2006/relationships"'
    files = {
        "_rels/.rels": relations("officeDocument", {"book": "xl/workbook.xml"}),
        "xl/workbook.xml": f"<workbook {spaces}><sheets>{names}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": relations(
            "worksheet", {name: f"worksheets/{name}.xml" for name in sheets}
        ),
    }
    for name, rows in sheets.items():
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        files[f"xl/worksheets/{name}.xml"] = f"<worksheet {spaces}><sheetData>{data}</sheetData></worksheet>"
    return _zipped(files)


def _zipped(files):
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()
