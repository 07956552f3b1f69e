"""Finds what a script needs that Headrace's JavaScript lacks."""

import re

from headrace.importers.translation import Unsupported

_TEXT_OR_COMMENT = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_ENGLISH = re.compile(r"""(\.toLocale\w*String\()\s*["']en(?:-US)?["']\s*(?=\))""")
_OWN_ORDER = re.compile(
    r"""\.localeCompare\((?:[^(),]|\([^()]*\))*,\s*["'](?!(?:en|de|fr(?!-CA)|it|nl|pt|id|ga)\b)([\w-]+)"""
)
_FREE = r"(?<![\w$.])"
_MISSING = {
    rf"{_FREE}Intl\s*\.|\.toLocale(?:Date|Time)?String\(\s*[^\s)]": "Intl, for a locale or its options",
    rf"{_FREE}(?:require|import)\s*\(": "npm and Node.js modules",
    rf"{_FREE}process\s*\.\s*(?:env|argv|exit|hrtime|uptime|memoryUsage|platform|version)\b": "Node.js's process",
    rf"{_FREE}fetch\s*\(": "fetch. Use an httpRequest node",
    r"\bnew\s+URL(?:SearchParams)?\s*\(": "URL and URLSearchParams",
    rf"{_FREE}util\.(?!(?:format|inspect|isDeepStrictEqual)\b)\w+": "most of Node.js's util",
    r"\bRED\.util\.(?:\w*JSONata\w*|evaluateNodeProperty|encodeObject)|\bRED\.settings": "that part of RED",
    r"\bnode\.linkcall\b": "node.linkcall",
    r"\bmsg\.res\.\w|\bmsg\.req\.(?:\w+\s*\(|(?:ip|ips|socket|connection|hostname|cookies)\b)": (
        "cookies, or Express's request and response objects"
    ),
    r"\b(?:context|flow|global)\.set\([^,()]*,\s*(?:async\s+)?(?:function\b|(?:\([^()]*\)|\w+)\s*=>)": (
        "variables that hold functions"
    ),
}


def require_known_facilities(script: str) -> None:
    if found := _OWN_ORDER.search(script):
        raise Unsupported(f'Its script sorts by the locale "{found[1]}", which needs Intl.')
    code = _TEXT_OR_COMMENT.sub(lambda found: "" if found[0][0] == "/" else '""', _ENGLISH.sub(r"\1", script))
    for pattern, facility in _MISSING.items():
        if (found := re.search(pattern, code)) and not _is_declared(found[0], code):
            raise Unsupported(f"Its script needs {facility}, which scripts here do not have.")


def _is_declared(use: str, code: str) -> bool:
    name = re.match(r"\w*", use)
    return bool(name and name[0] and re.search(rf"\b(?:function|const|let|var)\s+{name[0]}\b", code))
