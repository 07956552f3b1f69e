"""Remembers how far each conversation has been compacted, and says so in the trace."""

from dataclasses import dataclass, field
from typing import Any

from headrace.common.messages import Message
from headrace.engine.conversation import Conversation
from headrace.engine.step import Step
from headrace.llm import history_window
from headrace.llm.history_window import Cut
from headrace.llm.input_limits import message_limit

_DO_NOT_FIT = "do not fit the model's context"


@dataclass
class SentHistory:
    """The part of a conversation that one agent loop sends to its model. Nothing that is stored is changed."""

    step: Step
    conversation: Conversation | None = None
    cut: Cut = field(default_factory=Cut)
    summary: Message | None = None
    """Sent in place of the turns before the cut."""
    _reason: str = ""
    """Why the turns before the cut are not sent."""

    @property
    def turns(self) -> history_window.Turns:
        return self.conversation.turns if self.conversation else {}

    async def load(
        self,
        conversation: Conversation,
        model: str,
        ceiling: int,
        window_size: int | None,
        *,
        has_question: bool,
    ) -> None:
        """Load the turns to send, and compact them if they have passed the ceiling.

        Turns that were left out before are not read again. Without `has_question`, the question is in the
        conversation, and stays whole.
        """
        self.conversation = conversation
        # A cut is remembered for each ceiling and each model, so changing them brings older turns back.
        limit = f"{ceiling} characters"
        for_limit, for_model = _recall(conversation, limit), _recall(conversation, model)
        oldest = max(conversation.length - window_size, 0) if window_size else 0
        before = Cut(
            max(oldest, for_limit.first, for_model.first), max(for_limit.first_whole, for_model.first_whole)
        )
        if len(conversation.turns) < conversation.length - before.first:
            await conversation.load_turns(last=conversation.length - before.first)
        self.cut = history_window.within(self.turns, before, ceiling, message_limit(self.step))
        if self.cut != before:
            if not has_question and (question := history_window.latest_question(self.turns)) is not None:
                self.cut = Cut(min(self.cut.first, question), min(self.cut.first_whole, question))
            # A cut that the window or the model made must not outlast them.
            first = self.cut.first if self.cut.first > before.first else for_limit.first
            self._remember(limit, self.cut._replace(first=first))
        if self.cut.first == oldest:
            self._reason = "are outside the window"
        elif self.cut.first == for_model.first:
            self._reason = _DO_NOT_FIT
        else:
            self._reason = f"are past the maxHistoryLength of {ceiling:,} characters"
        self._note(0)

    def messages(self, new: list[Message], cut: Cut) -> list[Message]:
        """The messages of a request that ends with `new`."""
        messages, shortened = history_window.request_messages(self.turns, cut, new)
        if shortened:
            self._note(shortened)
        return [self.summary, *messages] if self.summary else messages

    def settle_on(self, cut: Cut, new: list[Message], model: str | None) -> None:
        """Keep the cut with which a request fitted. If a `model` is given, its later turns start with it too."""
        if cut != self.cut:
            self._reason = _DO_NOT_FIT if cut.first > self.cut.first else self._reason
            self.cut = cut
            if model:
                self._remember(model, cut)
            self._note(history_window.request_messages(self.turns, cut, new)[1])

    def _remember(self, name: str, cut: Cut) -> None:
        if self.conversation:
            self.conversation.first_fitting |= {name: cut.first, f"{name}, whole": cut.first_whole}
            self.conversation.save()

    def _note(self, shortened: int) -> None:
        note: dict[str, Any] = {}
        if self.cut.first:
            note = {
                "leftOutTurns": self.cut.first,
                "note": f"The oldest turns {self._reason}, and were not sent.",
            }
        if shortened:
            said = f"{note.get('note', '')} Long tool results were shortened.".lstrip()
            note |= {"shortenedResults": shortened, "firstWholeTurn": self.cut.first_whole, "note": said}
        if self.cut.new_result_length < history_window.RESULT_LENGTH:
            note["resultLength"] = self.cut.new_result_length
        if note:
            self.step.note = (self.step.note or {}) | note


def _recall(conversation: Conversation, name: str) -> Cut:
    marks = conversation.first_fitting
    return Cut(marks.get(name, 0), marks.get(f"{name}, whole", 0))
