"""The support starter's flows, unchanged, on every channel at once."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from headrace import starters
from tests.channels.mail import Mail
from tests.channels.slack import Slack
from tests.channels.telegram import Telegram
from tests.channels.web import WebVisitors
from tests.channels.whatsapp import WhatsApp
from tests.processes import until


async def hears(platform, words):
    await until(lambda: any(words in text for text in platform.texts(1)), 60)


async def ask_for_a_refund(platform):
    await platform.write(1, "It is about A-1002")
    await hears(platform, "has been shipped")
    await platform.press(1, "Refund this order")
    await hears(platform, "Shall I refund $250 for order A-1002?")
    await platform.press(1, "Yes")
    await hears(platform, "our staff")


@pytest.mark.slow
async def test_one_flow_serves_all_five_channels(project):
    kinds = {"site": WebVisitors(), "tg": Telegram(), "slack": Slack(), "wa": WhatsApp(), "mail": Mail()}
    shutil.copytree(Path(starters.__file__).with_name("support"), project.root, dirs_exist_ok=True)
    async with AsyncExitStack() as stack:
        platforms = [await stack.enter_async_context(each) for each in kinds.values()]
        project.settings(f"channels: {json.dumps({name: each.settings for name, each in kinds.items()})}")
        agent = await project.open()
        stack.push_async_callback(project.close)
        for platform in platforms:
            platform.server_url = f"http://127.0.0.1:{project.port}"
        await asyncio.gather(*map(ask_for_a_refund, platforms))
        for approval in (await project.api("GET", "/approvals")).json()["items"]:
            await agent.decide(approval["id"], True)
        await asyncio.gather(*(hears(platform, "refunded") for platform in platforms))
        outcomes = [platform.texts(1)[3:] for platform in platforms]
    assert sorted("refunded already" in outcome for [outcome] in outcomes) == [False, True, True, True, True]
