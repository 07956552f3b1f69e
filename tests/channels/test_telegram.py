import asyncio
import json
import logging
import time

import pytest
from aiohttp import web

from headrace.common import limits
from headrace.integrations.channels import telegram_polling
from headrace.integrations.channels.kinds import telegram as kind
from tests.channels.platforms import (
    AGENT,
    ECHO,
    MENU,
    PNG,
    RETURN_FILES,
    SEND,
    connect,
    errors,
    fault,
    once,
    runs,
    send,
    settle,
)
from tests.channels.telegram import BOT, TOKEN, Telegram, error
from tests.processes import until

PUBLIC = "server: {publicUrl: 'http://localhost/agents/'}"
WAIT_FOR_FILE = """
@tool
async def think(text: str):
    import os
    while text.startswith("flood") and not os.path.exists(%r):
        await asyncio.sleep(0.05)
"""
SLOW_FOR_A_FLOOD = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: tool, name: think, toolName: think, parameters: {text: "{{input.message}}"}}
      - {type: say, name: echo, text: "{{chat.message}}"}
    edges: [{source: chat, target: think}, {source: think, target: echo}]
"""


@pytest.fixture
async def telegram(project):
    async with Telegram() as stand_in:
        yield stand_in
        await project.dispose()


async def test_an_update_is_confirmed_only_once_it_is_stored(project, telegram):
    async def count_runs(method, fields):
        if method == "getUpdates" and "offset" in fields:
            stored.append(await runs(project))

    stored, telegram.refuse = [], count_runs
    await connect(project, telegram, ECHO)
    await asyncio.gather(*(telegram.write(sender, "Hello") for sender in range(20)))
    assert stored[0] == 20


async def test_a_crash_before_the_confirmation_repeats_nothing(project, telegram):
    telegram.refuse = lambda method, fields: error(502, "Bad Gateway") if "offset" in fields else None
    await connect(project, telegram, ECHO)
    writing = asyncio.create_task(telegram.write(1, "Hello"))
    await until(lambda: telegram.texts(1))
    await settle(project)
    await project.crash()
    telegram.refuse = lambda method, fields: None
    await writing
    assert (telegram.texts(1), await runs(project)) == (["Hello"], 1)


async def test_what_is_no_message_or_is_malformed_starts_nothing_and_stalls_nothing(
    project, telegram, caplog
):
    await connect(project, telegram, ECHO)
    updates = [
        telegram.update(edited_message=telegram.message(1, "edited")["message"]),
        telegram.update(message_reaction={"chat": {"id": 1001}}),
        telegram.update(my_chat_member={}),
        telegram.message(1, "from a bot", **{"from": BOT}),
        telegram.message(1, "from a channel", group=-7, sender_chat={"id": -8}),
        telegram.message(1, "", group=-7, new_chat_members=[BOT]),
        telegram.update(message="nonsense"),
        telegram.message(1, "no chat", chat="none"),
        telegram.message(1, "Hello", caption=None, photo=None, voice=None),
    ]
    await asyncio.gather(*map(telegram.deliver, updates))
    await settle(project)
    assert (telegram.texts(1), await runs(project)) == (["Hello"], 1)
    assert "$.message.chat" in caplog.text


async def test_what_cannot_be_read_is_still_answered(project, telegram):
    await connect(project, telegram, ECHO)
    cases = {
        "[A voice message was sent, but could not be read.]": {"voice": {"file_id": "a"}},
        "[A sticker was sent: 😀]": {"sticker": {"emoji": "😀"}},
        "[A location was sent: 0, 13.4]": {"location": {"latitude": 0, "longitude": 13.4}},
        "[A contact was sent: Ann, +1555]": {"contact": {"first_name": "Ann", "phone_number": "+1555"}},
        "Look\n[A video was sent, but could not be read.]": {"video": {}, "caption": "Look"},
        "[big.pdf was sent, but could not be read.]": {"document": {"file_id": "x", "file_name": "big.pdf"}},
    }
    await asyncio.gather(*(telegram.write(at, "", **content) for at, content in enumerate(cases.values())))
    await settle(project)
    assert [telegram.texts(at) for at in range(len(cases))] == [[text] for text in cases]


async def test_a_photo_reaches_the_model_and_any_file_gets_an_answer(project, telegram, mock):
    telegram.files |= {"large": PNG, "zip": b"PK\3\4\xff"}
    await connect(project, telegram, AGENT)
    await telegram.write(1, "", photo=[{"file_id": "small"}, {"file_id": "large"}])
    await settle(project)
    assert "image/png" in str(mock.requests[0])
    await telegram.write(2, "", document={"file_id": "zip", "mime_type": "application/zip"})
    await settle(project)
    assert (telegram.texts(1), len(telegram.texts(2))) == (["ok"], 1)


async def test_files_go_back_as_photos_or_documents(project, telegram):
    files = [
        ("a.png", "image/png", PNG),
        ("b.png", "image/png", b"no picture"),
        ("ü.txt", "text/plain", b"text"),
    ]
    await connect(project, telegram, RETURN_FILES)
    for sender, (name, media_type, data) in enumerate(files):
        telegram.files[str(sender)] = data
        await telegram.write(
            sender, "", document={"file_id": str(sender), "file_name": name, "mime_type": media_type}
        )
    await settle(project)
    received = sorted(telegram.received, key=lambda each: each.chat)
    assert [each.file for each in received] == [(name, data) for name, _, data in files]
    assert ["photo" in each.fields for each in received] == [True, False, False]


@pytest.mark.slow
async def test_in_a_forum_the_answer_is_a_reply_in_its_topic_and_buttons_are_the_askers(project, telegram):
    await connect(project, telegram, MENU % "[Red, Green]")
    await telegram.write(1, "Hello", group=-7, message_id=77, message_thread_id=5, is_topic_message=True)
    await settle(project)
    await telegram.press(2, "Red", chat=-7)
    await telegram.press(1, "Green", chat=-7)
    await settle(project)
    assert telegram.texts_in(-7) == ["Which?", "Picked Green."]
    assert [each.fields["message_thread_id"] for each in telegram.received] == [5, 5]
    assert telegram.received[0].fields["reply_parameters"]["message_id"] == 77
    assert len(telegram.called("answerCallbackQuery")) == 2


@pytest.mark.slow
async def test_refusals(project, telegram):
    await connect(project, telegram, SEND)
    telegram.blocked_by.add(1001)
    await send(project, telegram, 1001, "blocked")
    assert await errors(project, "failed") == [
        "Telegram refused sendMessage: Forbidden: bot was blocked by the user."
    ]
    telegram.refuse = once("sendMessage", error(429, "Too Many Requests: retry after 1", retry_after=1))
    await send(project, telegram, 1002, "later")
    telegram.refuse = once("sendMessage", error(400, "Bad Request: upgraded", migrate_to_chat_id=-1009))
    await send(project, telegram, -9, "moved")
    assert [(each.chat, each.text) for each in telegram.received] == [(1002, "later"), (-1009, "moved")]


async def test_a_webhook_takes_only_telegrams_deliveries_and_polling_takes_over_again(project, telegram):
    await connect(project, telegram, ECHO, PUBLIC)
    first = await until(lambda: telegram.webhook)
    assert first["url"] == "http://localhost/agents/channels/tg"
    body, headers = telegram.signed(telegram.message(1, "forged"))
    for wrong in ({}, {"x-telegram-bot-api-secret-token": TOKEN}):
        assert (await telegram.post(body, wrong))[0] == 401
    for malformed in (b"", b"{", b"[]", b"{}", b'{"update_id": 1, "message": {"chat": 5}}'):
        status, answer = await telegram.post(malformed, headers)
        assert (status, "not a Telegram update" in answer) == (400, True)
    await telegram.write(1, "Hello")
    await settle(project)
    await connect(project, telegram, more=PUBLIC)
    await telegram.redeliver()
    await until(lambda: len(telegram.called("setWebhook")) == 2)
    assert (telegram.webhook, telegram.called("getUpdates")) == (first, [])

    await connect(project, telegram, more=PUBLIC, polling=True)
    await until(lambda: not telegram.webhook)
    await telegram.write(2, "Polled")
    await settle(project)
    assert (telegram.texts(1), telegram.texts(2), await runs(project)) == (["Hello"], ["Polled"], 2)


async def test_health_tells_why_a_webhook_gets_nothing(project, telegram, monkeypatch):
    monkeypatch.setattr(kind, "_WATCH_SECONDS", 0.02)
    monkeypatch.setenv("TG", TOKEN)
    await connect(project, telegram, ECHO, "server: {publicUrl: 'http://intranet'}")
    assert "polling: true" in await until(lambda: fault(project))
    stuck = {
        "pending_update_count": 3,
        "last_error_date": time.time() + 60,
        "last_error_message": "SSL error",
    }
    telegram.webhook_info = stuck
    await connect(project, telegram, more=PUBLIC, token="${secret.TG}")
    assert "SSL error" in await until(lambda: fault(project))

    before, telegram.token = telegram.webhook, "4242:a-new-token"
    monkeypatch.setenv("TG", telegram.token)
    await until(lambda: telegram.webhook != before)
    await telegram.write(1, "Hello")
    assert await runs(project) == 1


async def test_the_token_reaches_no_log_error_or_stored_byte(project, telegram, caplog):
    caplog.set_level(logging.DEBUG)
    await connect(project, telegram, ECHO)
    quoted = f"No route for /bot{TOKEN}/"
    telegram.refuse = lambda method, fields: {
        "getFile": web.Response(status=307, headers={"location": f"gopher://localhost/bot{TOKEN}/"}),
        "sendMessage": error(400, quoted),
    }.get(method)
    await telegram.write(1, "", document={"file_id": "a"})
    await settle(project)
    telegram.refuse = lambda method, fields: error(502, quoted)
    await connect(project, telegram)
    shown = [await until(lambda: fault(project)), *await errors(project, "failed"), caplog.text]
    stored = b"".join(path.read_bytes() for path in project.root.glob(".headrace/headrace.db*"))
    assert json.dumps(shown).count("No route for /bot[redacted]/") >= 2
    assert TOKEN[5:] not in json.dumps(shown)
    assert TOKEN[5:].encode() not in stored


@pytest.mark.slow
@pytest.mark.parametrize(("flood", "is_any_skipped"), [(5, False), (150, True)])
async def test_someone_who_floods_the_bot_holds_up_nobody_else(
    project, telegram, monkeypatch, caplog, flood, is_any_skipped
):
    monkeypatch.setattr(limits, "SESSION_QUEUE", 2)
    monkeypatch.setattr(telegram_polling, "_PATIENCE_SECONDS", 0)
    project.tools(WAIT_FOR_FILE % str(project.root / "go"))
    telegram.pending += [telegram.message(1, f"flood {number}") for number in range(flood)]
    await connect(project, telegram, SLOW_FOR_A_FLOOD)
    await until(lambda: len(telegram.called("getUpdates")) > 1)
    telegram.pending.append(telegram.message(2, "Hello"))
    await until(lambda: telegram.texts(2))
    assert (await fault(project), "skipped" in caplog.text) == (None, is_any_skipped)
    (project.root / "go").touch()
    if not is_any_skipped:
        await until(lambda: not telegram.pending, 20)
        await settle(project)
        assert (telegram.texts(1), telegram.texts(2)) == ([f"flood {n}" for n in range(flood)], ["Hello"])
