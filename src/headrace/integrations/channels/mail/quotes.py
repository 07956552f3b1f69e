"""Finds what is new in a reply. Where that is not clear, the text stays: too much is better than too little."""

import re
from itertools import groupby, takewhile

FORWARDED = "---------- Forwarded message ----------"
_SHORT_ANSWER = 12
_LONGEST_SIGNATURE = 10
_LONGEST_ATTRIBUTION = 3
_LONGEST_LINE = 300
"""Only this much of a line is searched for the phrases of mail programs."""


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_REPLY_SUBJECT = _pattern(
    r"(re|aw|sv|vs|antw|odp|res|rif|r|ynt|отв|ответ|回复|回覆|答复|返信|답장)(\[\d+\])? ?[:：]"
)
_FORWARD_SUBJECT = _pattern(r"\[?(fwd?|wg|tr|rv|enc|i|vb|vl|pd|doorst|ilt|пересл|转发|轉寄|転送|전달) ?[:：]")
_FORWARD = _pattern(
    r"forwarded message|weitergeleitete[nr]? nachricht|message (transféré|réexpédié)|mensaje reenviado"
    r"|messaggio inoltrato|mensagem (re)?encaminhada|doorgestuurd bericht|vidarebefordrat m\w+"
    r"|przekazan\w+ wiadomoś\w+|пересылаемое сообщение|转发的?邮件|転送(された)?メッセージ|전달된 메시지"
)
_ORIGINAL = _pattern(
    r"-{2,} ?(original message|reply message|ursprüngliche nachricht|original-?nachricht|message d'origine"
    r"|mensaje original|messaggio originale|mensagem original|oorspronkelijk bericht|ursprungligt meddelande"
    r"|oryginalna wiadomość|исходное сообщение|原始邮件|元のメッセージ|원본 메시지) ?-{2,}$"
)
_FROM_LINE = _pattern(
    r"\*?(from|von|de|da|van|fra|från|od|от|kimden|lähettäjä|发件人|寄件者|差出人|보낸 ?사람)\s?[:：]"
)
_HEADER_LINE = re.compile(r"\*?\w[\w -]{0,20}\s?[:：]")
_WROTE = _pattern(
    r"wrote|writes|schrieb|écrit|escribió|scritto|escreveu|schreef|skrev|napisa|kirjoitti|írta|писал|写道|작성"
)
_TIME = re.compile(r"\d[:.h]\d\d")
_YEAR = re.compile(r"\b20\d\d|\d[./]\d\d?[./]\d\d")
_POINTS_BELOW = _pattern(
    r"\b(in-?line|below|in (red|blue|green)|unten|ci-dessous|abajo|(qui|di) (sotto|seguito)|abaixo|hieronder)\b"
)
_RULE = re.compile(r"[-_=\s]*$")
_SENT_FROM = _pattern(
    r"(sent (from|with|via)|get|von meinem|gesendet (von|mit)|envoyé (de|depuis)|enviado d\w+|inviato da"
    r"|verstuurd vanaf)( \S+){0,2} (iphone|ipad|android|galaxy|samsung|outlook|yahoo|proton|blackberry)\b.{0,60}$"
)


def is_forward(subject: str) -> bool:
    return bool(_FORWARD_SUBJECT.match(subject))


def has_reply_prefix(subject: str) -> bool:
    return bool(_REPLY_SUBJECT.match(subject))


def new_text(text: str, subject: str, has_references: bool, own_address: str) -> str:
    lines = text.split("\n")
    if is_forward(subject) or not (has_references or has_reply_prefix(subject) or own_address in text):
        return text.strip()
    own, rest = lines, []
    for index, line in enumerate(lines):
        if not line:
            continue
        if _begins_forward(line, is_after_quote=index > 0 and _is_quoted(lines[index - 1])):
            own, rest = lines[:index], lines[index:]
            break
        if _begins_original(lines[index : index + 8], own_address):
            own = lines[:index]
            # Outlook does not mark the old text, so answers that are written into it cannot be told from it.
            if _POINTS_BELOW.search("\n".join(own)) or all(map(_RULE.match, own)):
                rest = lines[index:]
            elif FORWARDED in lines[index:]:
                rest = lines[lines.index(FORWARDED, index) :]
            break
    new = "\n".join([*_without_signature(_without_quotes(own)), "", *rest])
    return re.sub(r"\n{3,}", "\n\n", new).strip() or text.strip()


def _is_quoted(line: str) -> bool:
    return line.startswith(">")


def _begins_forward(line: str, *, is_after_quote: bool) -> bool:
    """Apple Mail quotes the line that announces a forwarded mail. Deeper in a quote, it is from an earlier turn."""
    line = line[:_LONGEST_LINE].strip()
    is_marker = line.startswith("--") or line.endswith((":", "："))
    return is_marker and not (is_after_quote and _is_quoted(line)) and bool(_FORWARD.search(line))


def _begins_original(lines: list[str], own_address: str) -> bool:
    """Whether an earlier mail of this thread begins here, in the style that does not mark each line."""
    first = lines[0][:_LONGEST_LINE].strip()
    if _ORIGINAL.match(first):
        return True
    if _FROM_LINE.match(first):
        headers = [line for line in lines if _HEADER_LINE.match(line.strip())]
        # A mail between others has been pasted in, and is new to us.
        return len(headers) >= 3 and ("@" not in first or own_address in " ".join(headers).lower())
    if _is_quoted(first) or not _is_dated(first):
        return False
    paragraph = [*takewhile(str.strip, lines[:_LONGEST_ATTRIBUTION])]
    for count in range(len(paragraph), 0, -1):
        attribution = " ".join(paragraph[:count]).lower()
        if _is_attribution(attribution) and not any(map(_is_dated, paragraph[1:count])):
            has_marks = any(map(_is_quoted, lines[1 : count + 3]))
            return own_address in attribution and not has_marks
    return False


def _is_dated(line: str) -> bool:
    line = line[:_LONGEST_LINE]
    return bool(_YEAR.search(line) and _TIME.search(line))


def _is_attribution(line: str) -> bool:
    """Whether it is a line like "On DATE, NAME wrote:". In any language, that has two of these four signs."""
    line = line[:_LONGEST_LINE].strip()
    has_address, has_verb = "@" in line, bool(_WROTE.search(line))
    signs = has_address + has_verb + bool(_TIME.search(line)) + bool(_YEAR.search(line))
    return line.endswith((":", "：", ">", "---", "wrote")) and (has_address or has_verb) and signs >= 2


def _without_attribution(lines: list[str]) -> list[str] | None:
    """The lines before a quote, less those that introduce it. None if none do."""
    lines = _trimmed(lines)
    for count in range(1, min(len(lines), _LONGEST_ATTRIBUTION) + 1):
        last = lines[-count:]
        if _is_dated(last[0]) and all(map(str.strip, last)) and _is_attribution(" ".join(last)):
            return lines[:-count]
    if lines and (_is_attribution(lines[-1]) or re.fullmatch(r"(\S+ ){1,3}wrote:", lines[-1].strip())):
        return lines[:-1]
    return None


def _without_quotes(lines: list[str]) -> list[str]:
    blocks = [(is_quote, [*block]) for is_quote, block in groupby(lines, _is_quoted)]
    answers = [_trimmed(block) for _, block in blocks[1:]] + [[]]
    is_interleaved = (
        sum(is_quote and bool(after) for (is_quote, _), after in zip(blocks, answers, strict=False)) > 1
    )
    kept: list[str] = []
    before: list[str] = []
    is_in_thread = False
    for (is_quote, block), answer in zip(blocks, answers, strict=False):
        if not is_quote:
            before = block
            continue
        introduced = _without_attribution(before)
        is_in_thread |= introduced is not None or any(map(_is_attribution, block[:2]))
        kept += before if introduced is None else introduced
        if not is_in_thread and "".join(before).rstrip().endswith(":"):
            kept += block  # The writer quotes something else, such as an error message.
        elif is_interleaved and 0 < len("".join(answer).strip()) <= _SHORT_ANSWER:
            # "Yes" means nothing without its question.
            kept += [line for line in block if line.strip("> ")][-1:]
        before = []
    return kept + before


def _without_signature(lines: list[str]) -> list[str]:
    lines = _trimmed(lines)
    for index in range(max(1, len(lines) - _LONGEST_SIGNATURE), len(lines)):
        if lines[index] == "-- ":
            return lines[:index]
    return lines[:-1] if lines and _SENT_FROM.match(lines[-1].strip()) else lines


def _trimmed(lines: list[str]) -> list[str]:
    """Without the blank lines and rules at the end."""
    end = len(lines)
    while end and _RULE.match(lines[end - 1]):
        end -= 1
    return lines[:end]
