"""A real small model, downloaded on first use."""

import asyncio
import json
import socket
import sys
from importlib.util import find_spec

import pytest

from headrace.common import extras
from headrace.common.errors import HeadraceError
from headrace.common.messages import ToolSpec
from tests.llm.conftest import ask, user

MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPT = "You are a helpful assistant."
PARENT = f"""
import asyncio
from headrace.llm.providers.local import LocalModel
async def main():
    model = LocalModel("local", {MODEL.partition(":")[2]!r})
    print((await model.start()).address, flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""
needs_extra = pytest.mark.skipif(not find_spec("mistralrs"), reason='needs: pip install ".[local]"')


@pytest.mark.slow
@needs_extra
@pytest.mark.timeout(900)
async def test_a_real_model(open_models, monkeypatch, mock):
    models = open_models(MODEL)
    history = [user("My name is Alex")]
    history += [(await models.complete(ask(None, *history, instructions=PROMPT)))["message"]]
    tokens = []
    reply = await models.complete(
        ask(None, *history, user("What is my name?"), instructions=PROMPT), tokens.append
    )
    assert "Your name is Alex" in reply["message"]["content"] == "".join(tokens)
    assert len(tokens) > 1 and reply["usage"]["prompt_tokens"] > 20
    assert MODEL.partition(":")[2] in await models.list_models("local")

    colour = {"type": "object", "properties": {"colour": {"enum": ["red", "blue"]}}, "required": ["colour"]}
    reply = await models.complete(ask(None, output_schema=colour | {"additionalProperties": False}))
    assert json.loads(reply["message"]["content"])["colour"] in ("red", "blue")
    reply = await models.complete(ask(None, tools=[ToolSpec("paint", "Paint.", colour)], must_call_tool=True))
    assert reply["message"]["toolCalls"][0]["arguments"]["colour"] in ("red", "blue")
    order = {"type": "object", "properties": {"orderId": {"type": "string"}}, "required": ["orderId"]}
    offered = [ToolSpec("go_to_look-up", "The user has given an order number.", order)]
    question = [user("Hello"), {"role": "assistant", "content": "What is your order number?"}]
    reply = await models.complete(ask(None, *question, user("It is B-7731"), tools=offered))
    assert reply["message"]["toolCalls"][0]["arguments"] == {"orderId": "B-7731"}
    reply = await models.complete(ask(None, *question, user("Let me look for it"), tools=offered))
    assert reply["message"]["content"] and not reply["message"].get("toolCalls")
    with pytest.raises(HeadraceError) as caught:
        await models.complete(ask(None, user("a b " * 9000)))
    assert caught.value.code == "context_overflow"
    await models.close()

    # It starts again with a hub that has nothing, and does not outlive a parent that is killed.
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PARENT, stdout=asyncio.subprocess.PIPE
    )
    port = int((await parent.stdout.readline()).split(b":")[2].split(b"/")[0])
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        parent.kill()
        await parent.communicate()
        with pytest.raises(ConnectionError):
            while connection.recv(1) == b"":
                connection.sendall(b"?")


@pytest.mark.slow
@needs_extra
async def test_what_is_no_model(open_models, tmp_path, monkeypatch, mock):
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    for name, message in [
        (tmp_path, "could not be loaded"),
        (tmp_path / "gone", "not a folder"),
        ("no/such", "Check the name"),
    ]:
        with pytest.raises(HeadraceError, match=message):
            await open_models().prepare(f"local:{name}")


async def test_a_missing_extra_names_its_command(open_models, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(HeadraceError, match=r'pip install "\.\[local\]"'):
        await open_models().complete(ask(MODEL))
