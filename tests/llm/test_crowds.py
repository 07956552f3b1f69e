"""Many calls at once, and streams that arrive faster than they are read."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.llm.providers.deltas import merge_deltas
from tests.llm.conftest import ask
from tests.mock_models import Answer, Call
from tests.mock_wires import as_event

WORDS = 'Grüß "dich" \\ 😀 data: {} \n\n' * 5


def chunk(**delta):
    return {"choices": [{"index": 0, "delta": delta}]}


@pytest.mark.slow
async def test_the_first_of_a_crowd_hears_before_the_last_is_asked(models, mock):
    asked_by_then = []
    await models.prepare("plant:llama3")

    def on_token(token):
        asked_by_then.append(len(mock.requests))

    await asyncio.gather(*(models.complete(ask("plant:llama3"), on_token) for _ in range(300)))
    assert asked_by_then[0] < 300 == len(mock.requests)


async def test_callers_who_give_up_in_line_hold_up_nobody(models):
    await models.prepare("plant:llama3")
    calls = [asyncio.create_task(models.complete(ask("plant:llama3"))) for _ in range(80)]
    await asyncio.sleep(0)
    for call in calls[16:-1]:
        call.cancel()
    replies = await asyncio.gather(*calls, return_exceptions=True)
    assert replies[-1]["message"]["content"] == "ok"


@pytest.mark.slow
async def test_pieces_that_arrive_together_make_the_same_reply_in_fewer_tokens(models, mock, model):
    apart, together = [], []
    answer = {"text": WORDS, "calls": [Call("pay", {"amount": 1000})], "thinking": "Hmm."}
    mock.script(Answer(**answer), Answer(**answer, in_one_write=True))
    replies = [await models.complete(ask(model), tokens.append) for tokens in (apart, together)]
    assert "".join(together) == "".join(apart) == replies[1]["message"]["content"] == WORDS
    assert len(together) <= 2 < len(apart)
    assert replies[1]["message"]["toolCalls"][0]["arguments"] == {"amount": 1000}
    assert [replies[0][name] == replies[1][name] for name in ("usage", "thinking")] == [True, True]


async def test_thinking_in_tags_stays_out_of_joined_tokens(models, mock):
    mock.script(Answer("<think> a private thought </think>The answer is 4.", in_one_write=True))
    tokens = []
    reply = await models.complete(ask("plant:llama3"), tokens.append)
    assert ("".join(tokens), "private" in reply["thinking"]) == ("The answer is 4.", True)


@pytest.mark.parametrize(
    "event",
    [
        chunk(content="", tool_calls=[{"index": 0, "function": {"arguments": "0"}}]),
        chunk(content="a", reasoning_content="b"),
        chunk(content="a") | {"usage": {"completion_tokens": 1}},
        chunk(content="\ud83d"),
        {"error": {"message": "Overloaded"}},
        "[DONE]",
    ],
)
def test_an_event_that_holds_more_than_text_is_left_alone(event):
    stream = as_event(event) * 4
    assert merge_deltas(stream) == stream


def test_the_latest_count_of_tokens_survives():
    def said(text, **more):
        return as_event({"candidates": [{"content": {"parts": [{"text": text}]}}], **more})

    counted = [said("a", usageMetadata={"totalTokenCount": count}) for count in (1, 2, 3)]
    both = said("aa", usageMetadata={"totalTokenCount": 3})
    joined = merge_deltas(b"".join([*counted, said("b")]))
    assert joined.replace(b" ", b"") == (counted[0] + both + said("b")).replace(b" ", b"")


@given(
    st.lists(st.tuples(st.sampled_from(["content", "reasoning_content"]), st.text(max_size=5))),
    st.sampled_from([b"\n\n", b"\r\n\r\n"]),
    st.lists(st.integers(0, 1500), max_size=4),
)
def test_a_stream_says_the_same_wherever_its_reads_end(pieces, gap, cuts):
    stream = b"".join(as_event(chunk(**{kind: text})).replace(b"\n\n", gap) for kind, text in pieces)
    ends = sorted(cuts)
    joined = b"".join(merge_deltas(stream[a:b]) for a, b in zip([0, *ends], [*ends, None], strict=True))
    deltas = [json.loads(event[5:])["choices"][0]["delta"] for event in joined.split(gap)[:-1]]
    letters = [(kind, letter) for delta in deltas for kind, text in delta.items() for letter in text]
    assert letters == [(kind, letter) for kind, text in pieces for letter in text]
