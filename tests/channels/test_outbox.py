"""A stored message is sent once, in order, or its state shows why not."""

import asyncio

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from headrace import HeadraceError
from headrace.integrations.channels import health, outbox, outbox_commands, pacing
from headrace.integrations.channels.channel import Rate
from headrace.store.chats import OutboxRow
from tests.mock_models import Call
from tests.processes import until
from tests.promises.shop import back_up, restore

ECHO = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: say, name: echo, text: "{{input.message}}"}
    edges: [{source: chat, target: echo}]
"""
LONG = "a" * 1000 + "b" * 1000 + "c"


def once(text, response):
    """Refuses the first message that begins with this text."""
    responses = [response]
    return lambda message: (
        responses.pop() if responses and message and message["text"].startswith(text) else None
    )


async def test_a_wait_that_the_platform_asks_for_holds_up_only_that_chat(project, relay):
    await project.open(ECHO)
    relay.refuse = once("first", web.Response(status=429, headers={"retry-after": "1"}))
    await relay.write("first")
    await relay.write("second")
    assert await relay.ask("other", "2") == "other"
    assert relay.texts() == []
    assert await relay.heard(2) == ["first", "second"]


async def test_messages_wait_out_an_outage_and_a_restart_in_order(project, relay):
    agent = await project.open(ECHO)
    relay.refuse = lambda message: web.Response(status=503)
    for number in range(5):
        await relay.write(str(number))

    async def is_reported():
        [chat, _] = await health.channels(agent.engine)
        return (chat["healthy"], chat["queued"], chat["error"]) == (False, 5, "The relay answered with 503.")

    await until(is_reported)
    await project.open()
    relay.refuse = lambda message: None
    assert await relay.heard(5) == [*"01234"]


async def test_a_gateway_that_fails_makes_one_message_unknown_and_the_rest_wait(project, relay):
    await project.open(ECHO)
    await relay.ask("before")
    relay.refuse = lambda message: web.Response(status=502)
    for text in ("lost", "second", "third"):
        await relay.write(text)
    await until(lambda: relay.outbox("unknown"))
    relay.refuse = lambda message: None
    assert await relay.heard(3) == ["before", "second", "third"]
    assert len(await relay.outbox("unknown")) == 1


async def test_a_refused_message_fails_visibly_and_can_be_sent_again_once(project, relay):
    agent = await project.open(ECHO)
    relay.refuse = once("b", web.Response(status=403))
    await relay.write(LONG)
    await relay.write("next")
    await relay.settle()
    [failed] = await relay.outbox("failed")
    assert failed.error == "The relay answered with 403."
    clicks = [outbox_commands.resend(agent.engine, failed.id) for _ in range(2)]
    outcomes = await asyncio.gather(*clicks, return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["HeadraceError", "NoneType"]
    await relay.settle()
    assert relay.texts() == ["a" * 1000, "next", "b" * 1000, "c"]


async def test_a_send_that_a_crash_cut_off_is_not_repeated_and_blocks_nothing(project, relay):
    await project.open(ECHO)
    arrived = asyncio.Event()

    async def hang():
        arrived.set()
        await asyncio.Future()

    relay.refuse = lambda message: hang() if message and message["text"].startswith("b") else None
    await relay.write(LONG)
    await arrived.wait()
    relay.refuse = lambda message: None
    agent = await project.crash()
    await relay.write("next")
    await relay.settle()
    assert relay.texts() == ["a" * 1000, "c", "next"]
    [unknown] = await relay.outbox("unknown")
    await outbox_commands.dismiss(agent.engine, unknown.id)
    with pytest.raises(HeadraceError, match="is dismissed"):
        await outbox_commands.resend(agent.engine, unknown.id)


async def test_a_platforms_later_report_corrects_the_state(project, relay):
    agent = await project.open(ECHO)
    relay.refuse = once("lost", web.Response(status=504))
    await relay.write("lost")
    [unknown] = await until(lambda: relay.outbox("unknown"))
    await outbox_commands.report(agent.engine, "team", unknown.id, None)
    assert await relay.outbox("unknown")
    await outbox_commands.report(agent.engine, "chat", unknown.id, None)
    assert not await relay.outbox("unknown")
    await outbox_commands.report(agent.engine, "chat", unknown.id, "No such number.")
    assert [row.error for row in await relay.outbox("failed")] == ["No such number."]


async def test_what_waits_for_an_erased_customer_is_never_sent(project, relay):
    agent = await project.open(ECHO)
    relay.refuse = once("mine", web.Response(status=429, headers={"retry-after": "1"}))
    await relay.write("mine")
    await until(lambda: relay.refuse({"text": "other"}) is None and relay.outbox("queued"))
    await asyncio.sleep(0.1)
    await agent.customers.erase("chat:1")
    assert await relay.ask("new") == "new"
    await relay.settle()
    assert relay.texts() == ["new"]


async def test_send_message_reaches_a_named_chat_or_the_runs_customer(project, relay):
    project.flow(ECHO, "echo")
    agent = await project.open("""
        nodes:
          - {type: trigger, name: shipped}
          - {type: sendMessage, name: tell, text: "{{input}} has shipped.", onceKey: "{{input}}"}
          - {type: trigger, name: alarm}
          - {type: sendMessage, name: page, channel: team, to: ops, text: "{{input}}"}
        edges: [{source: shipped, target: tell}, {source: alarm, target: page}]
    """)
    await relay.ask("Hello")
    for _ in range(2):
        assert (await agent.invoke("shipped", "A-1", customer="chat:1")).status == "completed"
    await agent.invoke("shipped", "A-2", customer="chat:2")
    await agent.invoke("alarm", "Too hot")
    await relay.settle()
    assert relay.texts() == ["Hello", "A-1 has shipped."]
    assert (relay.texts("2"), relay.texts("ops")) == (["A-2 has shipped."], ["Too hot"])
    named_only = await agent.invoke("shipped", "A-3", session_id="chat:1")
    assert named_only.error["code"] == "no_channel"


async def test_send_message_after_an_agent_does_not_double_its_answer(project, relay):
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
          - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
          - {type: sendMessage, name: reply, text: "{{agent.response}}!"}
        edges: [{source: chat, target: agent}, {source: agent, target: reply}]
    """)
    await relay.write("Hello")
    await relay.settle()
    assert relay.texts() == ["ok!"]


async def test_a_model_can_send_only_to_the_chat_that_the_flow_names(project, relay, mock):
    mock.script(Call("page", {"text": "Help", "to": "2"}), Call("page", {"text": "Help"}), "Told them.")
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
          - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
          - {type: sendMessage, name: page, channel: team, to: ops, text: "{{input.text}}"}
        edges: [{source: chat, target: agent}, {source: page, target: agent, type: tool}]
    """)
    await relay.write("Hello")
    await relay.settle()
    assert sorted((each["to"], each["text"]) for each in relay.sent) == [("1", "Told them."), ("ops", "Help")]


@given(st.integers(1, 5), st.lists(st.tuples(st.sampled_from("ab"), st.floats(0, 0.6)), max_size=40))
def test_no_period_holds_more_sends_than_the_rate(most, arrivals):
    now, pacer, sends = 0.0, pacing.Pacer(), {"a": [], "b": []}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pacing.time, "monotonic", lambda: now)
        for key, gap in arrivals:
            now += gap
            sends[key].append(now + pacer.reserve(key, Rate(most, 1)))
    for times in sends.values():
        assert all(later - earlier >= 1 for earlier, later in zip(times, times[most:], strict=False))


NEWS = """
    nodes: [{type: trigger, name: news}, {type: sendMessage, name: tell, text: It has shipped.}]
    edges: [{source: news, target: tell}]
"""


async def test_what_is_meant_for_a_customer_does_not_go_to_their_group(project, relay):
    project.flow(NEWS, "news")
    agent = await project.open(ECHO)
    await relay.ask("Hello", room="group")
    await agent.invoke("news", customer="chat:1")
    await relay.settle()
    assert (relay.texts("group"), relay.texts()) == (["Hello"], ["It has shipped."])


async def test_a_failed_commit_does_not_lose_what_send_message_sends(project, relay):
    if hasattr(project, "cluster"):
        pytest.skip("A cluster's commits wait for the database.")
    agent = await project.open(NEWS.replace("text:", "channel: chat, to: '1', text:"))
    store, commit = agent.engine.store, agent.engine.store.commit

    async def fail_with_the_message(rows, *deletions):
        if any(isinstance(row, OutboxRow) for row in rows):
            del store.commit
            raise HeadraceError("unavailable", "The disk is full.")
        await commit(rows, *deletions)

    store.commit = fail_with_the_message
    await agent.invoke("news")
    await until(lambda: agent.engine.is_serving)
    await relay.settle()
    assert relay.texts() == ["It has shipped."]


async def test_a_message_that_comes_after_a_restore_is_answered(project, relay):
    await project.open(ECHO.replace("name: echo,", "name: echo, humanInTheLoop: true, canStayOnNode: true,"))
    await relay.ask("before")
    await relay.settle()
    await restore(project, await back_up(project))
    await project.open()
    await relay.write("after")
    await relay.settle()
    assert relay.texts() == ["before", "after"]


async def test_a_message_fails_when_an_outage_lasts_too_long(project, relay, monkeypatch):
    monkeypatch.setattr(outbox, "_GIVE_UP_SECONDS", 0.3)
    relay.refuse = lambda message: web.Response(status=503)
    await project.open(ECHO)
    await relay.write("stale")
    await until(lambda: relay.outbox("failed"), 5)
