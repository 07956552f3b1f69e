import json

import pytest

from tests.channels.platforms import PNG, connect, settle
from tests.channels.telegram import Telegram
from tests.channels.whatsapp import WhatsApp
from tests.importers.conftest import told
from tests.importers.test_machinaos import workflow


def assistant(kind, receive, send):
    nodes = [
        ("Chat", "chatTrigger", {}),
        ("In", f"{kind}Receive", receive),
        ("Agent", "aiAgent", {"prompt": "{{chat.message}}{{in.text}}"}),
        ("Out", f"{kind}Send", send),
    ]
    return workflow(nodes, [("Chat", "Agent", "main"), ("In", "Agent", "main"), ("Agent", "Out", "main")])


@pytest.fixture
async def serving(project, imported, mock):
    """Imports into a project that has the stand-in as its channel."""

    async def serve(platform, content):
        mock.answer = lambda request: f"You said {request.messages[-1][1]}"
        project.settings(f"channels: {json.dumps({platform.name: platform.settings})}")
        assert imported(content).report.share == 1
        await connect(project, platform)

    return serve


async def test_a_personal_assistant_answers_only_its_owner(project, serving, mock, monkeypatch):
    monkeypatch.delenv("TELEGRAM_OWNER_CHAT_ID", raising=False)
    receive, send = {"sender_filter": "self"}, {"recipient_type": "self", "text": "{{agent.response}}"}
    async with Telegram() as telegram:
        await serving(telegram, assistant("telegram", receive, send))
        await telegram.write(3, "before the owner is known")
        await settle(project)
        monkeypatch.setenv("TELEGRAM_OWNER_CHAT_ID", str(telegram.chat_of(1)))
        await telegram.write(2, "a stranger")
        await telegram.write(1, "hello")
        await settle(project)
        assert (telegram.texts(1), telegram.texts(2), len(mock.requests)) == (["You said hello"], [], 1)


@pytest.mark.parametrize(
    ("receive", "answered"),
    [
        ({"senderFilter": "keywords", "keywords": "Order, refund"}, [1]),
        ({"senderFilter": "specific_user", "fromUser": 1002}, [2]),
        ({"chat_id": "-7"}, [3]),
        ({"senderFilter": "private", "contentTypeFilter": "text"}, [1]),
        ({"contentTypeFilter": "photo"}, [2]),
    ],
)
async def test_filters_still_pick_the_messages(project, serving, receive, answered):
    send = {"recipient_type": "user", "chat_id": "{{in.from_id}}", "text": "{{agent.response}}"}
    async with Telegram() as telegram:
        await serving(telegram, assistant("telegram", receive, send))
        telegram.files["p"] = PNG
        await telegram.write(1, "My ORDER")
        await telegram.write(2, "", photo=[{"file_id": "p"}], caption="Look")
        await telegram.write(3, "Hello", group=-7)
        await settle(project)
        assert [each.chat - 1000 for each in telegram.received] == answered


@pytest.mark.parametrize(("phone", "reader"), [("{{in.sender_phone}}", 1), ("+1 555 000 0002", 2)])
async def test_only_the_send_nodes_recipient_gets_the_answer(project, serving, phone, reader):
    receive = {"filter": "contact", "phone_number": "+1 555 000 0001"}
    send = {"recipient_type": "phone", "phone": phone, "message": "{{in.push_name}}: {{agent.response}}"}
    async with WhatsApp() as whatsapp:
        await serving(whatsapp, assistant("whatsapp", receive, send))
        await whatsapp.write(2, "not the contact")
        await whatsapp.write(1, "hello")
        await settle(project)
        heard = [(each.chat, each.text) for each in whatsapp.received]
        assert heard == [(whatsapp.chat_of(reader), "Person 1: You said hello")]


def test_a_missing_channel_is_added_and_its_secrets_are_listed(project, imported):
    bundle = imported(assistant("whatsapp", {}, {}))
    assert bundle.report.share == 1
    assert "${secret.WHATSAPP_APP_SECRET}" in (project.root / "headrace.yaml").read_text()
    for todo in (
        "headrace keys set WHATSAPP_TOKEN",
        "WHATSAPP_OWNER_PHONE",
        "Cloud API",
        "Anybody can write",
    ):
        assert told(bundle, "todo").count(todo) == 1


def test_what_the_channel_cannot_do_is_a_placeholder(imported):
    bundle = imported(
        assistant("whatsapp", {"filter": "group", "group_id": "1@g.us"}, {"message_type": "location"})
    )
    assert 'filter "group"' in told(bundle, "placeholder")
    assert "this is a location" in told(bundle, "placeholder")
    assert "channels" not in bundle.settings
