"""What a run says to its user: the flow's own messages, and notices for when the flow is silent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from headrace.common.messages import Attachment
from headrace.engine import chats
from headrace.engine.chats import Citation, Content
from headrace.engine.conversation import Offer
from headrace.store.chats import Sender

if TYPE_CHECKING:
    from headrace.engine.run import Run

Notice = Literal[
    "pending",
    "still_pending",
    "done",
    "declined",
    "handover",
    "unanswered",
    "failed",
    "not_confirmed",
    "old_choice",
]
_FAILURE_NOTICES_IN_A_ROW = 5
"""After this many, a chat gets no more, so that another bot and this one cannot answer each other for ever."""


def say(
    run: "Run",
    text: str,
    choices: Sequence[str] = (),
    citations: Sequence[Citation] = (),
    files: Sequence[Attachment] = (),
    *,
    sender: Sender = "agent",
) -> tuple[str, int | None]:
    """Say something now, in place of a provisional answer.

    Returns the text as the user gets it, and the id of the chat's message, if any.
    """
    withdraw_provisional(run)
    content: Content = {"text": text}
    has_buttons = bool(choices) and run.trigger.has_buttons(run.engine, run.chat, choices)
    if has_buttons:
        content["choices"] = [*choices]
    elif choices:
        numbered = "\n".join(f"{number}. {choice}" for number, choice in enumerate(choices, 1))
        content["text"] = f"{text}\n\n{numbered}"
    if citations:
        content["citations"] = [*citations]
    run.replies, run.owed_notice = [*run.replies, content["text"]], None
    is_sent = run.chat and (content["text"].strip() or files)
    id = chats.post(run, run.chat, content, files, sender=sender) if run.chat and is_sent else None
    if choices:
        run.session.offer = Offer([*choices], id if has_buttons else None)
        run.session.keep()
    return content["text"], id


def say_provisionally(run: "Run", text: str, citations: Sequence[Citation]) -> None:
    """Hold an answer until the run ends, because a later node may replace or reject it."""
    withdraw_provisional(run)
    run.replies, run.reply_is_provisional, run.citations = [*run.replies, text], True, [*citations]


def withdraw_provisional(run: "Run") -> None:
    if run.reply_is_provisional:
        run.replies, run.reply_is_provisional = run.replies[:-1], False


def give_notice(run: "Run", notice: Notice) -> str:
    """Say one of the trigger's notices, unless it is empty. A provisional answer stays the last."""
    text: str = getattr(run.trigger.notices, notice)
    if text:
        said = len(run.replies) - run.reply_is_provisional
        run.replies = [*run.replies[:said], text, *run.replies[said:]]
        if run.chat:
            chats.post(run, run.chat, {"text": text})
        if run.listener:
            run.listener({"type": "message", "node": run.trigger.name, "text": text})
    return text


def announce_wait(run: "Run") -> None:
    """Tell a chat's customer that the run waits for staff, unless they know it or are talking to staff."""
    if run.owed_notice != "done" and run.session.handover != run.id:
        text, run.owed_notice = give_notice(run, "pending"), "done"
        if text and not run.session.has_partial_turn:
            run.session.append([{"role": "assistant", "content": text}])


def note_failed_step(run: "Run") -> None:
    """An `error` edge lets the run end well, but the customer must not be told that their request is done."""
    if run.owed_notice == "done":
        run.owed_notice = "failed"


def conclude(run: "Run") -> None:
    """Give a chat's customer their answer, or tell them why there is none."""
    session = run.session
    failures = session.failures + 1 if run.error else 0
    if run.is_cancelled or run.error:
        withdraw_provisional(run)
    if run.is_cancelled:
        run.owed_notice = run.owed_notice and ("failed" if run.has_acted else "declined")
    elif run.error:
        run.owed_notice = "failed" if failures <= _FAILURE_NOTICES_IN_A_ROW else None
    elif run.reply_is_provisional:
        say(run, run.replies[-1], citations=run.citations)
    if run.owed_notice:
        give_notice(run, run.owed_notice)
        run.owed_notice = None
    if failures != session.failures and session.is_loaded and (run.error or run.replies):
        session.failures = failures
        session.save()
