"""Separates a model's answer from the reasoning that it writes into the same text.

Open models put reasoning between tags such as `<think>` and `</think>`. Many chat templates write the opening tag
into the prompt. The reply then starts with reasoning, and only an unmatched closing tag shows that.
"""

import re
from collections.abc import Callable
from typing import Literal

from headrace.common.messages import OnToken

TAGS = {"<think>": "</think>", "<seed:think>": "</seed:think>", "[THINK]": "[/THINK]", "◁think▷": "◁/think▷"}
_ALL_TAGS = (*TAGS, *TAGS.values())
_TAG = re.compile(rf"(?<![\s(][`\"'])(?:{'|'.join(map(re.escape, _ALL_TAGS))})")
"""Matches a tag, except after an opening quote, where the model is only mentioning it."""
_TAG_STARTS = tuple({tag[:length] for tag in _ALL_TAGS for length in range(1, len(tag))})
_STARTS_AS_DATA = re.compile(r'\s*(```|\{|\[\s*[{"])')
_FIRST_WORDS = (
    *("okay, ", "ok, ", "alright", "hmm", "so, ", "first, ", "let me ", "let's ", "i need ", "thinking"),
    *("we need ", "we are ", "we have ", "the user", "user ", "嗯", "好的", "首先", "用户"),
)
"""Typical first words of reasoning. A wrong guess only delays the tokens of one reply."""
_OPEN_REASONER = re.compile(
    r"reason|think|qwq|qwen3(?!.*(coder|instruct))|magistral|nemotron|minimax|glm-?[4-9z]|seed-oss|\br1\b",
    re.I,
)
_HOSTED = re.compile(r"claude|gemini|gpt-\d", re.I)
_REPLIES_TO_HOLD = 20

Hold = Literal["never", "always", "by first words"]
"""When tokens are held back, because they may turn out to be reasoning."""


class AnswerFilter:
    """Takes a reply's text in pieces of any size, and passes on those that belong to the answer."""

    def __init__(self, hold: Hold, on_token: OnToken | None, on_reset: Callable[[], None]) -> None:
        self.saw_unmatched_tag = False
        self._hold = hold
        self._expects_tag = hold == "always"
        self._on_token, self._on_reset = on_token, on_reset
        self._answer: list[str] = []
        self._thoughts: list[str] = []
        self._passed_on = 0
        self._opened: list[str] | None = None
        """An opening tag that is not closed yet, and the text after it."""
        self._is_data = False
        self._before = "  "
        """The last two characters that were processed, which show whether a following tag is quoted."""
        self._tail = ""
        """The end of the text so far, if it may be the start of a tag."""

    @property
    def answer(self) -> str:
        return "".join(self._answer)

    @property
    def reasoning(self) -> str:
        return "".join(self._thoughts).strip()

    def feed(self, piece: str) -> None:
        text, start = self._before + self._tail + piece, 2
        while not self._is_data and (tag := _TAG.search(text, start)):
            self._take(text[start : tag.start()])
            self._take_tag(tag[0])
            start = tag.end()
        end = len(text)
        if text.endswith(_TAG_STARTS, start):
            end -= max(len(each) for each in _TAG_STARTS if text.endswith(each, start))
        self._take(text[start:end])
        self._before, self._tail = text[end - 2 : end], text[end:]
        self._pass_on()

    def note_separate_reasoning(self) -> None:
        """Record that the server sends reasoning separately, so all of the text is the answer."""
        self._hold, self._expects_tag = "never", False

    def finish(self, *, is_truncated: bool) -> None:
        self._take(self._tail)
        # The tag was part of a sentence, and opened no reasoning.
        if self._opened and self._answer and not is_truncated:
            self._answer += self._opened
        elif self._opened:
            self._thoughts += self._opened[1:]
        elif is_truncated and self._expects_tag:
            self._answer_was_reasoning()
        self._hold = "never"
        self._pass_on()

    def _take(self, text: str) -> None:
        if self._opened:
            self._opened.append(text)
        elif text := text.lstrip() if self._thoughts and not self._answer else text:
            self._answer.append(text)

    def _take_tag(self, tag: str) -> None:
        if self._opened and tag != TAGS[self._opened[0]]:
            self._opened.append(tag)
        elif self._opened:
            self._thoughts += self._opened[1:]
            self._opened = None
            self.note_separate_reasoning()
        elif _STARTS_AS_DATA.match(self.answer):
            self._is_data = True
            self._answer.append(tag)
        elif tag in TAGS:
            self._opened = [tag, ""]
            if self.answer.isspace():
                self._answer, self._passed_on = [], 0
        else:
            self.saw_unmatched_tag = True
            self._answer_was_reasoning()
            self.note_separate_reasoning()

    def _answer_was_reasoning(self) -> None:
        if self._passed_on:
            self._on_reset()
        self._thoughts.append(self.answer)
        self._answer, self._passed_on = [], 0

    def _pass_on(self) -> None:
        if self._on_token is None:
            return
        if self._hold == "by first words":
            start = self.answer.lstrip().lower()
            if start.startswith(_FIRST_WORDS):
                self._hold = "always"
            elif not any(words.startswith(start) for words in _FIRST_WORDS):
                self._hold = "never"
        if self._hold == "never":
            for piece in self._answer[self._passed_on :]:
                self._on_token(piece)
            self._passed_on = len(self._answer)


class ReasoningTracker:
    """Learns which of a provider's models end their reasoning with an unmatched tag, so that it is not streamed."""

    def __init__(self) -> None:
        self._replies_to_hold: dict[str, int] = {}

    def hold_for(self, model_id: str) -> Hold:
        if model_id in self._replies_to_hold:
            return "always" if self._replies_to_hold[model_id] else "never"
        if _OPEN_REASONER.search(model_id):
            return "always"
        return "never" if _HOSTED.search(model_id) else "by first words"

    def learn(self, model_id: str, finished: AnswerFilter) -> None:
        """Learn from a reply that was not cut off.

        The holding ends after enough normal replies, because a user can ask any model to write a tag.
        """
        if finished.saw_unmatched_tag:
            self._replies_to_hold[model_id] = _REPLIES_TO_HOLD
        elif finished.answer:
            self._replies_to_hold[model_id] = max(self._replies_to_hold.get(model_id, 0) - 1, 0)
