"""What holds on Telegram, Slack and WhatsApp alike."""

import asyncio
import re

import pytest
from aiohttp import web

from tests.channels import platforms
from tests.channels.platforms import AGENT, ECHO, MENU, connect, errors, fault, once, runs, settle
from tests.processes import until

SENDS = {"tg": "sendMessage", "slack": "chat.postMessage", "wa": "messages"}
TYPING = {"tg": "sendChatAction", "slack": "reactions.add", "wa": "typing"}


@pytest.fixture(params=platforms.STAND_INS)
async def platform(request, project):
    async with platforms.STAND_INS[request.param]() as stand_in:
        yield stand_in
        await project.dispose()


async def test_each_person_is_answered_once_and_by_name(project, platform):
    await connect(
        project, platform, ECHO.replace("{{input.message}}", "{{customer.name}}: {{input.message}}")
    )
    await asyncio.gather(platform.write(1, "Is 1 < 2 & 3?"), platform.write(2, "Hello 👋"))
    await asyncio.gather(platform.redeliver(), platform.redeliver())
    await settle(project)
    await connect(project, platform)
    await platform.redeliver()
    await settle(project)
    assert (platform.texts(1), platform.texts(2)) == (["Person 1: Is 1 < 2 & 3?"], ["Person 2: Hello 👋"])
    assert await fault(project) is None


@pytest.mark.slow
async def test_a_button_answers_the_question_once(project, platform):
    await connect(project, platform, MENU % "[Red, Green]")
    await platform.write(1, "Hello")
    await settle(project)
    await asyncio.gather(platform.press(1, "Green"), platform.press(1, "Green"))
    await platform.press(1, "Red")
    await settle(project)
    assert platform.texts(1) == ["Which?", "Picked Green."]


@pytest.mark.slow
async def test_a_long_answer_arrives_whole_and_within_the_rate(project, platform, mock):
    rows = "".join(f"| part{n} | the name of part{n}, which is rather long |\n" for n in range(60))
    answer = f"{'x' * 4095}😀 one * star\n\n| Part | Name |\n|---|---|\n{rows}\n{'**The** end. ' * 150}"
    mock.script(answer)
    await connect(project, platform, AGENT)
    await platform.write(1, "Tell me all")
    await settle(project)
    heard = "".join(platform.texts(1))
    assert (heard.count("x"), heard.count("😀"), heard.count("end."), platform.throttled) == (4095, 1, 150, 0)
    assert "one * star" in heard
    assert re.findall(r"part\d+", heard) == re.findall(r"part\d+", answer)


@pytest.mark.slow
async def test_a_slow_turn_is_acknowledged_at_once_and_shows_typing(project, platform):
    project.tools("@tool\nasync def think(): await asyncio.sleep(0.8)")
    await connect(
        project,
        platform,
        """
        nodes:
          - {type: chatTrigger, name: chat, gather: 0}
          - {type: tool, name: think, toolName: think}
          - {type: say, name: done, text: Done.}
        edges: [{source: chat, target: think}, {source: think, target: done}]
        """,
    )
    platform.refuse = once(TYPING[platform.name], web.Response(status=500))
    await platform.write(1, "Hello")
    assert platform.texts(1) == []
    await settle(project)
    assert platform.called(TYPING[platform.name])
    assert platform.texts(1) == ["Done."]


@pytest.mark.parametrize(
    "answer",
    [lambda: web.Response(status=502, text="<html>"), lambda: web.Response(text="Welcome to the hotel")],
)
async def test_a_send_that_a_gateway_answers_is_unknown_and_not_repeated(project, platform, answer):
    await connect(project, platform, ECHO)
    platform.refuse = once(SENDS[platform.name], answer())
    await platform.write(1, "lost")
    await settle(project)
    await platform.write(2, "next")
    await settle(project)
    assert (len(await errors(project, "unknown")), platform.texts(1), platform.texts(2)) == (1, [], ["next"])


@pytest.mark.slow
async def test_messages_wait_for_a_token_that_works(project, platform, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "1:a-revoked-token")
    await connect(project, platform, ECHO, token="${secret.BOT_TOKEN}")
    writing = asyncio.create_task(platform.write(1, "Hello"))
    assert "refused" in await until(lambda: fault(project))
    monkeypatch.setenv("BOT_TOKEN", platform.settings["token"])
    await writing
    await settle(project)
    assert (platform.texts(1), await runs(project)) == (["Hello"], 1)


@pytest.mark.parametrize(
    ("channel", "problem"),
    [
        ("{kind: telegram}", '"token" is required'),
        ("{kind: telegram, token: ' '}", "token"),
        ("{kind: telegram, token: a, baseUrl: telegram}", "is not an address"),
        ("{kind: slack, token: a, signinSecret: b}", "signingSecret"),
        ("{kind: whatsapp, token: a, phoneNumberId: 1, verifyToken: b}", '"appSecret" is required'),
    ],
)
def test_a_mistake_in_the_settings_is_named(project, channel, problem):
    project.settings(f"channels: {{chat: {channel}}}")
    assert problem in project.problems()[0]
