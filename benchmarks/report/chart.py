"""Headrace's cost beside a peer's, as pairs of bars in an SVG."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.harness.results import Verdict

_WIDTH, _TOP, _ROW, _BARS_AT, _LONGEST_BAR = 680, 48, 40, 220, 330
# It brings its own background, because a page's theme may differ from the system's.
_STYLE = """
  svg { font: 13px system-ui, sans-serif }
  .page { fill: #fff } text { fill: #1f2328 } .ours { fill: #0969da } .theirs { fill: #afb8c1 }
  @media (prefers-color-scheme: dark) {
    .page { fill: #0d1117 } text { fill: #e6edf3 } .ours { fill: #4493f8 } .theirs { fill: #59636e }
  }
"""
_TITLE = "Cost as a share of the peer's. Shorter is better."


def chart(verdicts: Sequence[Verdict]) -> str:
    compared = [verdict for verdict in verdicts if verdict.peer and verdict.value > 0]
    height = _TOP + _ROW * len(compared)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img">',
        f"<title>{_TITLE}</title>",
        f"<style>{_STYLE}</style>",
        '<rect class="page" width="100%" height="100%" rx="6"/>',
        f'<text x="16" y="26" font-weight="600">{_TITLE}</text>',
        *(line for row, verdict in enumerate(compared) for line in _pair(verdict, _TOP + _ROW * row)),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _pair(verdict: Verdict, top: int) -> Iterator[str]:
    share = 1 / verdict.value
    yield f'<text x="16" y="{top + 18}">{escape(verdict.title)}</text>'
    for kind, y, cost, label in (
        ("ours", top, share, f"Headrace {share:.0%}"),
        ("theirs", top + 15, 1, verdict.peer),
    ):
        width = round(_LONGEST_BAR * cost / max(share, 1))
        yield f'<rect class="{kind}" x="{_BARS_AT}" y="{y}" width="{width}" height="12" rx="2"/>'
        yield f'<text x="{_BARS_AT + width + 6}" y="{y + 10}" font-size="12">{label}</text>'
