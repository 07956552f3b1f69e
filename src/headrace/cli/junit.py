"""JUnit XML, the report format that CI servers read."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from headrace.common.terminal import printable

JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a JUnit report.")]


class TestCase(NamedTuple):
    name: str
    seconds: float
    failure: str | None
    remarks: Sequence[str] = ()


def write_junit(path: Path, suites: Mapping[str, Sequence[TestCase]]) -> None:
    from xml.etree.ElementTree import Element, ElementTree, SubElement

    root = Element("testsuites")
    for title, cases in suites.items():
        counts = {"tests": len(cases), "failures": sum(bool(case.failure) for case in cases), "errors": 0}
        suite = SubElement(root, "testsuite", {name: str(n) for name, n in counts.items()}, name=_text(title))
        for name, seconds, failure, remarks in cases:
            case = SubElement(
                suite, "testcase", classname=_text(title), name=_text(name), time=f"{seconds:.3f}"
            )
            if failure:
                SubElement(case, "failure", message=_text(failure.partition("\n")[0])).text = _text(failure)
            if remarks:
                SubElement(case, "system-out").text = _text("\n".join(remarks))
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _text(text: str) -> str:
    """Without the characters that XML cannot hold."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))
