import asyncio
import json

import pytest
from aiohttp import web

from headrace import HeadraceError
from headrace.integrations.channels.inbox import Inbox
from tests.channels.platforms import (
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
from tests.channels.slack import BOT, Slack, error
from tests.processes import until


@pytest.fixture
async def slack(project):
    async with Slack() as stand_in:
        yield stand_in
        await project.dispose()


async def test_only_what_slack_has_just_signed_is_read(project, slack):
    await connect(project, slack, ECHO)
    status, answer = await slack.post(*slack.signed({"type": "url_verification", "challenge": "abc"}))
    assert (status, json.loads(answer)) == (200, {"challenge": "abc"})
    body, headers = slack.signed(slack.message(1, "Hello"))
    for request in [(body, {}), (body + b" ", headers), slack.signed(slack.message(1, "Hello"), age=400)]:
        assert (await slack.post(*request))[0] == 401
    no_time = slack.message(1, "Hello", ts=None)
    for malformed in (
        b"{",
        b"payload=%7B",
        [],
        {},
        {"type": "event_callback"},
        {"type": "block_actions"},
        no_time,
    ):
        status, answer = await slack.post(*slack.signed(malformed))
        assert (status, "This is not" in answer) == (400, True)
    await connect(project, slack, signingSecret=None)
    status, answer = await slack.post(body, headers)
    assert (status, "signingSecret" in answer, await runs(project)) == (403, True, 0)


async def test_what_no_person_has_written_to_the_bot_starts_nothing(project, slack):
    await connect(project, slack, ECHO)
    for payload in [
        slack.message(1, "another bot", bot_id="B2"),
        slack.message(1, "our own", user=BOT),
        slack.message(1, "joined", subtype="channel_join"),
        slack.event(type="message", subtype="message_changed", channel="D1", message={"text": "edited"}),
        slack.message(1, f"<@{BOT}> edited", "C1", type="app_mention", edited={"user": "U1"}),
        slack.event(type="reaction_added", user="U1"),
        slack.event(type="user_change", user={"id": "U1"}),
        slack.message(1, "talk among people", "C1"),
        slack.message(1, "in their own thread", "C1", thread_ts="1.1"),
        {"type": "app_rate_limited"},
    ]:
        await slack.deliver(payload)
    assert await runs(project) == 0


@pytest.mark.slow
async def test_a_mention_is_one_turn_and_its_thread_goes_on(project, slack):
    await connect(project, slack, ECHO.replace("{{input.message}}", "{{customer.id}} {{input.message}}"))
    both = [
        slack.message(1, f"<@{BOT}> Hello", "C1", ts="5.5", type=type) for type in ("message", "app_mention")
    ]
    await asyncio.gather(*map(slack.deliver, both))
    await connect(project, slack)
    await slack.write(1, "<@U2> what do you think?", channel="C1", thread_ts="5.5")
    await slack.write(2, "Me too", channel="C1", thread_ts="5.5")
    await settle(project)
    assert slack.texts_in("C1") == ["slack:U1 Hello", "slack:U2 Me too"]
    assert {each.fields["thread_ts"] for each in slack.received} == {"5.5"}


@pytest.mark.slow
async def test_a_button_in_a_thread_is_the_askers(project, slack):
    await connect(project, slack, MENU % "[Red, Green]")
    await slack.write(1, f"<@{BOT}>", channel="C1")
    await settle(project)
    await slack.press(2, "Red", chat="C1")
    await slack.press(1, "Green", chat="C1")
    await settle(project)
    assert slack.texts_in("C1") == ["Which?", "Picked Green."]


async def test_a_message_reads_as_it_was_typed_and_needs_no_side_call(project, slack):
    slack.refuse = lambda method, fields: {
        "users.info": asyncio.Future(),
        "auth.test": error("unknown_method"),
    }.get(method)
    await connect(project, slack, ECHO.replace("{{input.message}}", "`{{input.message}}`"))
    payload = slack.message(1, "", "C1", type="app_mention")
    del payload["authorizations"]
    payload["event"]["text"] = (
        f"<@{BOT}> <mailto:a@b.example|a@b.example> <https://c.example?d&amp;e> <https://f.example|here> "
        "<#C2|general> <!here> &amp;lt;"
    )
    await slack.deliver(payload)
    await settle(project)
    assert slack.texts_in("C1") == [
        "`a@b.example https://c.example?d&e here (https://f.example) #general @here &lt;`"
    ]


async def test_files_come_only_from_slack_and_go_back(project, slack, other_site):
    slack.files |= {"/files-pri/a": PNG, "/files-pri/F9": b"from a partner"}
    await connect(project, slack, RETURN_FILES)
    files = [
        {"name": "a.png", "mimetype": "image/png", "url_private_download": f"{slack.url}/files-pri/a"},
        {"id": "F9", "file_access": "check_file_info"},
        {"name": "elsewhere.pdf", "url_private": other_site.url},
        {"name": "hidden.pdf", "mimetype": "application/pdf", "url_private": f"{slack.url}/files-pri/hidden"},
        {"name": "clip.m4a", "mimetype": "audio/mp4"},
    ]
    for sender, file in enumerate(files):
        await slack.write(sender, "", subtype="file_share", files=[file])
    await settle(project)
    sent = {
        each.chat: each.file or each.text.removesuffix(" was sent, but could not be read.]")
        for each in slack.received
    }
    assert sent == {
        "D0": ("a.png", PNG),
        "D1": ("shared.txt", b"from a partner"),
        "D2": "[elsewhere.pdf",
        "D3": "[hidden.pdf",
        "D4": "[A recording",
    }
    assert other_site.received == []


@pytest.mark.slow
async def test_an_upload_that_is_cut_off_is_repeated_and_shared_once(project, slack):
    await connect(project, slack, SEND)
    slack.refuse = once("upload", web.Response(status=502))
    await send(project, slack, "U1", files=[{"data": PNG, "mediaType": "image/png"}])
    assert [(each.chat, each.file) for each in slack.received] == [("D1", ("file.png", PNG))]


@pytest.mark.slow
async def test_refusals(project, slack):
    await connect(project, slack, SEND)
    limited = web.Response(status=429, headers={"retry-after": "1"})
    for at, refusal in enumerate(
        [error("missing_scope", needed="chat:write"), error("internal_error"), limited]
    ):
        slack.refuse = once("chat.postMessage", refusal)
        await send(project, slack, f"C{at}", "Hello")
    assert await errors(project, "failed") == [
        "Slack refused chat.postMessage: missing_scope. The app needs the scope chat:write."
    ]
    assert (len(await errors(project, "unknown")), [each.chat for each in slack.received]) == (1, ["C2"])


@pytest.mark.slow
async def test_a_socket_acknowledges_only_what_is_stored_and_comes_back(project, slack, monkeypatch):
    async def full(inbox, message):
        tries.append(message)
        raise HeadraceError("unavailable", "The disk is full.", transient=True)

    slack.uses_socket, tries = True, []
    await connect(project, slack, ECHO)
    with monkeypatch.context() as patch:
        patch.setattr(Inbox, "receive", full)
        writing = asyncio.create_task(slack.write(1, "Hello"))
        await until(lambda: tries)
        await slack.socket.send_str("no JSON")
        await slack.deliver({"type": "event_callback"})
        assert len(slack.acknowledged) == 1
    await slack.socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
    await writing
    assert await fault(project) is None

    await slack.socket.close()
    assert "socket has closed" in await until(lambda: fault(project))
    await slack.write(2, "Again")
    await settle(project)
    assert (slack.texts(1), slack.texts(2), await fault(project)) == (["Hello"], ["Again"], None)


async def test_slacks_test_of_the_certificate_is_answered_and_starts_nothing(project, slack):
    await connect(project, slack, ECHO)
    form = {"content-type": "application/x-www-form-urlencoded"}
    bodies = (b"ssl_check=1&token=abc", b"ssl_check=1&payload=%7B%7D")
    assert ([(await slack.post(each, form))[0] for each in bodies], await runs(project)) == ([200, 401], 0)


async def test_a_channel_that_is_shared_with_another_organisation_is_public(project, slack, monkeypatch):
    async def receive(inbox, message):
        are_public.append(message.is_public)

    are_public = []
    monkeypatch.setattr(Inbox, "receive", receive)
    await connect(project, slack, ECHO)
    for is_shared in (False, True):
        await slack.deliver(slack.message(1, f"<@{BOT}> Hello", "C1") | {"is_ext_shared_channel": is_shared})
    assert are_public == [False, True]
