"""Finds the choice in a mail such as "Hi, 2. Best, Ann". If the mail may say more than that, it finds none."""

import re

from headrace.engine.confirmations import AGREEMENTS

_CHOICE = re.compile(r"(?m)^\d{1,3}\. (.+)")
_MOST_LINES = 15
_GREETING = re.compile(
    r"(?i:hi|hello|hey|dear|good (morning|afternoon|evening)|hallo|guten tag|bonjour|hola|ciao|buongiorno|olá)"
    r"( [\w.]+){0,2}[,!]?"
)
_SIGN_OFF = re.compile(
    r"(?i)(?:(?:(?:best|kind|warm) )?regards|(?:all the )?best(?: wishes)?|(?:many )?thanks|thank you|cheers"
    r"|(?:yours )?sincerely|(?:(?:viele|beste|liebe|freundliche) )?grüße|mit freundlichen grüßen|gruß|danke"
    r"|(?:bien )?cordialement|merci|saludos|un saludo|gracias|(?:cordiali )?saluti|grazie|atenciosamente"
    r"|met vriendelijke groet(?:en)?|groeten)\b[,.! ]*(.*)"
)
_PARTICLES = {"of", "and", "at", "the", "for", "von", "van", "der", "und", "de", "du", "la", "di"}
_POSTSCRIPT = re.compile(r"(?i)p\.? ?s\b")


def bare_answer(text: str, question: str, author: str) -> str | None:
    """The one line of `text` that answers the numbered list at the end of `question`."""
    labels = {label.casefold() for label in _CHOICE.findall(question.rpartition("\n\n")[2])}
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if not labels or not 1 < len(lines) <= _MOST_LINES:
        return None
    answer, *rest = lines[1:] if _GREETING.fullmatch(lines[0]) else lines
    choice = answer if answer.casefold() in labels else answer.rstrip(".,!)")
    is_choice = choice.isdecimal() or choice.casefold() in (*labels, *AGREEMENTS)
    return choice if is_choice and (not rest or _is_signature(rest, author)) else None


def _is_signature(lines: list[str], author: str) -> bool:
    names = {*author.casefold().split()}
    if sign_off := _SIGN_OFF.fullmatch(lines[0]):
        lines = [sign_off[1], *lines[1:]]
    elif not {*lines[0].casefold().split()} <= names:
        return False
    return not any(_may_be_a_sentence(line, names) for line in lines)


def _may_be_a_sentence(line: str, names: set[str]) -> bool:
    """The words of names, titles and street addresses begin with a capital."""
    words = {word.strip(".,!") for word in line.split()} - names - _PARTICLES
    has_small_word = any(word.isalpha() and word.islower() for word in words)
    return has_small_word or line.endswith("?") or bool(_POSTSCRIPT.match(line))
