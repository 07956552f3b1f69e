"""Reasoning that a model writes into its reply reaches neither the caller nor the history."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.llm.providers.reasoning import AnswerFilter
from tests.llm import flows
from tests.llm.conftest import ask, failure
from tests.mock_models import Answer

LONE = "Their credit score is secret. </think>\n\nHello there."


def filtered(pieces, hold="never"):
    heard = []
    written = AnswerFilter(hold, heard.append, heard.clear)
    for piece in pieces:
        written.feed(piece)
    written.finish(is_truncated=False)
    return written.answer, written.reasoning, "".join(heard).strip()


@pytest.mark.parametrize(
    "text",
    [
        LONE,
        "<think>secret</think>Hello there.",
        'The secret is "x"</think>Hello there.',
        "secret </think> more secret </think> Hello there.",
        "[THINK]secret[/THINK]Hello there.",
    ],
)
async def test_only_the_answer_is_kept(models, mock, model, on_token, text):
    mock.script(text)
    reply = await models.complete(ask(model), on_token)
    assert reply["message"]["content"] == "Hello there." and "secret" in reply["thinking"]


@pytest.mark.parametrize(
    "text",
    ["End it with `</think>`.", '{"note": "a </think> b"}', "So a < b, and [TH", "Use </thinker> here"],
)
async def test_an_answer_that_only_mentions_a_tag_is_whole(models, mock, on_token, text):
    mock.script(text)
    assert (await models.complete(ask("plant:llama3"), on_token))["message"]["content"] == text


@pytest.mark.parametrize(
    ("name", "text"), [("plant:llama3", "<think>A secret and"), ("plant:qwq", "A secret and")]
)
async def test_reasoning_that_is_cut_off_is_no_answer(models, mock, name, text):
    mock.answer = lambda request: Answer(text, stop="max_tokens")
    tokens = []
    for on_token in (None, tokens.append):
        error = await failure(models.complete(ask(name, choice={"max_tokens": 5}), on_token))
        assert ("maxTokens" in error.message, tokens) == (True, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [("deepseek-r1", LONE), ("house", f"Okay, they ask. {LONE}"), ("house", f"The user asks. {LONE}")],
)
async def test_the_first_stream_shows_none_if_name_or_first_words_give_it_away(project, mock, name, text):
    mock.script(text)
    await project.open(flows.agent(f'model: "mock:{name}"'))
    assert await flows.stream(project, "Hi") == [
        ("token", "Hello "),
        ("token", "there."),
        ("message", "Hello there."),
        ("done", None),
    ]
    assert await flows.stored_messages(project) == ["Hi", "Hello there."]


async def test_any_other_model_is_taken_back_once_and_then_held(project, mock):
    mock.answer = lambda request: LONE
    await project.open(flows.agent())
    first, second = await flows.stream(project, "Hi"), await flows.stream(project, "Hi")
    assert first[first.index(("reset", None)) + 1 :] == second
    assert "secret" not in str([second, mock.requests[-1].messages])


@pytest.mark.parametrize("earlier", [[], ["A reply with no reasoning."]])
async def test_a_reasoning_model_streams_once_its_text_is_known_to_be_the_answer(models, mock, earlier):
    mock.script(*earlier, Answer("a b c d", thinking="" if earlier else "Hmm.", hang_up_after=3))
    for _ in earlier:
        await models.complete(ask("plant:qwen3"))
    tokens = []
    await failure(models.complete(ask("plant:qwen3"), tokens.append))
    assert tokens == ["a ", "b "]


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "[THINK]", "</th", "<", " ", "`", "{", "a", "Hmm"])),
    st.lists(st.integers(0, 60), max_size=6),
    st.sampled_from(["never", "always", "by first words"]),
)
def test_a_reply_reads_the_same_wherever_its_pieces_end(parts, cuts, hold):
    text, ends = "".join(parts), sorted(cuts)
    pieces = [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    answer, reasoning, heard = filtered(pieces, hold)
    assert (answer, reasoning, heard) == filtered([text]) and heard == answer.strip()
