"""What staff see and do through the API, the command line and `Agent`."""

import asyncio
import json

import pytest
from aiohttp import web

from headrace import HeadraceError
from headrace.config.channels import Notices
from tests.processes import until

DESK = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: handover, name: person}
      - {type: say, name: back, text: "Back: {{person.note}}"}
      - {type: say, name: echo, text: "You said {{input.message}}"}
    edges:
      - {source: chat, target: person, condition: "input.message.startsWith('person')"}
      - {source: chat, target: echo, condition: else}
      - {source: person, target: back}
"""


async def items(project, path, **query):
    response = await project.api("GET", path, **query)
    assert response.status_code == 200, response.text
    return response.json()["items"]


async def hand_over(project, relay, **who):
    assert await relay.ask("person, please", **who) == Notices().handover
    return (await items(project, "/handovers"))[0]


async def leave_unsent(project, relay):
    """One message that has failed, and then one that is unknown."""
    statuses = {"You said failed": 403, "You said unknown": 502}
    relay.refuse = lambda sent: (
        web.Response(status=statuses.pop(sent["text"])) if sent and sent["text"] in statuses else None
    )
    for text in ("failed", "unknown"):
        await relay.write(text)

    async def are_both_listed():
        return len(found := await items(project, "/outbox")) == 2 and found[::-1]

    return await until(are_both_listed)


async def test_staff_write_once_and_hand_back_once(project, relay):
    await project.open(DESK)
    handover = await hand_over(project, relay)
    assert (handover["summary"], handover["channel"], handover["customer"]) == (
        "person, please",
        "chat",
        "chat:1",
    )
    path, message = f"/handovers/{handover['id']}", {"id": "a/b.c", "text": "Hello, Ada."}
    clicks = await asyncio.gather(*(project.api("POST", f"{path}/messages", message) for _ in range(2)))
    assert [each.status_code for each in clicks] == [200, 200]
    await relay.heard(2)
    assert (await project.api("GET", path)).json()["lastSender"] == "staff"
    for refused, status in (
        ({**message, "text": "Other"}, 409),
        ({"text": " "}, 400),
        ({"text": "x" * 20_001}, 400),
    ):
        assert (await project.api("POST", f"{path}/messages", refused)).status_code == status

    ended = (await project.api("POST", f"{path}/hand-back", {"note": "solved", "by": "me"})).json()
    assert (ended["status"], ended["note"], ended["by"]) == ("returned", "solved", "me")
    assert (await relay.heard(3))[1:] == ["Hello, Ada.", "Back: solved"]
    assert (await project.api("POST", f"{path}/hand-back", {})).status_code == 409
    assert (await project.api("POST", f"{path}/messages", {"text": "Late"})).status_code == 409
    assert await items(project, "/handovers") == []
    assert len(await items(project, "/handovers", status="all")) == 1
    assert (await project.api("GET", "/handovers/0000000000000001")).status_code == 404


async def test_the_customers_of_a_group_are_kept_apart(project, relay):
    agent = await project.open(DESK)
    handover = await hand_over(project, relay, sender="ada", room="room")
    assert await relay.ask("hi", sender="bob", room="room") == "You said hi"
    assert (await agent.handovers())[0]["lastSender"] == "agent"
    await relay.write("secret", sender="ada", room="room")
    await relay.settle()
    assert (await agent.handovers())[0]["lastSender"] == "customer"
    path = f"/chats/{handover['chat']}/messages"
    assert (await project.api("GET", path)).status_code == 409
    assert [each["text"] for each in await items(project, path, customer="chat:bob")] == ["You said hi", "hi"]
    first = (await project.api("GET", path, customer="chat:ada", limit=2)).json()
    rest = await items(project, path, customer="chat:ada", cursor=first["next"])
    assert [(each["text"], each["state"]) for each in first["items"] + rest] == [
        ("secret", None),
        (Notices().handover, "sent"),
        ("person, please", None),
    ]


async def test_messages_that_did_not_go_out_are_sent_again_or_dismissed(project, relay):
    agent = await project.open(DESK)
    failed, unknown = await leave_unsent(project, relay)
    assert (failed["state"], failed["cause"]) == ("failed", "The relay answered with 403.")
    assert await items(project, "/outbox", state="unknown") == [unknown]
    [chat, _] = await items(project, "/channels")
    assert (chat["failed"], chat["unknown"], chat["link"]) == (1, 1, None)
    assert (
        'headrace_outbox_messages{channel="chat",state="failed"} 1.0'
        in (await project.http.get("/metrics")).text
    )

    clicks = await asyncio.gather(*(project.api("POST", f"/outbox/{failed['id']}/resend") for _ in range(2)))
    assert sorted(each.status_code for each in clicks) == [204, 409]
    assert (await project.api("POST", f"/outbox/{unknown['id']}/dismiss")).status_code == 204
    await relay.settle()
    assert relay.texts() == ["You said failed"]
    assert [each["state"] for each in await agent.messages("chat/1") if each["state"]] == [
        "dismissed",
        "sent",
    ]
    assert await agent.outbox() == []
    with pytest.raises(HeadraceError, match="dismissed"):
        await agent.resend(unknown["id"])


async def test_a_message_that_is_being_sent_shows_as_queued(project, relay):
    agent, arrived, release = await project.open(DESK), asyncio.Event(), asyncio.Event()

    async def hold(message):
        if message:
            arrived.set()
            await release.wait()

    relay.refuse = hold
    await relay.write("hi")
    await arrived.wait()
    assert [each["state"] for each in await agent.outbox(["queued"])] == ["queued"]
    release.set()


async def test_a_customers_file_is_only_ever_a_download(project, relay):
    agent = await project.open(DESK)
    await relay.send_file('a"\r\n.html', "text/html", b"<script>1</script>")
    await relay.settle()
    *_, message = await agent.messages("chat/1")
    response = await project.api("GET", f"/messages/{message['id']}/files/0")
    assert response.content == b"<script>1</script>"
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A.html"
    for index in (1, -1):
        assert (await project.api("GET", f"/messages/{message['id']}/files/{index}")).status_code == 404


async def test_a_channels_fault_is_reported_and_leaves_the_server_in_service(project, relay):
    relay.refuse = lambda message: web.Response(status=503)
    await project.open(DESK)

    async def health_is(status):
        response = await project.http.get("/healthz")
        assert response.status_code == 200
        return response.json()["status"] == status and response.json()

    assert (await until(lambda: health_is("degraded")))["faults"][0].startswith('Channel "')
    assert (await project.http.get("/healthz/serving")).json() == {"status": "ok"}
    assert 'headrace_channel_healthy{channel="chat"} 0.0' in (await project.http.get("/metrics")).text
    relay.refuse = lambda message: None
    await until(lambda: health_is("ok"))


async def test_a_fault_does_not_show_a_token_that_is_part_of_an_address(project, site):
    site.answer = lambda request: request.transport.abort()
    project.settings(f'channels: {{chat: {{kind: telegram, token: "12:unlisted", baseUrl: "{site.url}"}}}}')
    agent = await project.open(DESK)

    async def fault():
        return (await agent.channels())[0]["error"]

    assert "unlisted" not in await until(fault)


async def test_a_web_channels_link_begins_with_the_public_address(project, monkeypatch):
    monkeypatch.setenv("ADDRESS", "http://localhost/agents/")
    project.settings("channels: {chat: {kind: web}}\nserver: {publicUrl: '${env.ADDRESS}'}")
    await project.open(DESK)
    [chat] = await items(project, "/channels")
    assert (chat["link"], chat["healthy"]) == ("http://localhost/agents/channels/chat", True)


async def test_export_and_erasure_cover_messages_the_outbox_and_hand_overs(project, relay):
    agent = await project.open(DESK)
    await leave_unsent(project, relay)
    await hand_over(project, relay)
    await relay.ask("hi", sender="2")
    await relay.settle()
    export = (await project.api("GET", "/customers/chat:1/export")).json()
    assert [len(export[table]) for table in ("chat_messages", "outbox", "handovers")] == [6, 2, 1]
    assert export["chat_messages"][-1]["run"] in [run["id"] for run in export["runs"]]
    await agent.customers.erase("chat:1")
    assert await agent.messages("chat/1") == await agent.outbox() == await agent.handovers(None) == []
    assert len(await agent.messages("chat/2")) == 2


async def test_an_export_holds_notifications_about_the_customer_and_not_who_got_them(project, relay):
    agent = await project.open(
        DESK.replace("name: person", "name: person, notify: {channel: chat, to: boss}")
    )
    await hand_over(project, relay)
    await relay.settle()
    rows = (await agent.customers.export("chat:1"))["chat_messages"]
    [notification] = [row for row in rows if row["about"]]
    assert "waiting for a person" in notification["content"]["text"]
    assert "boss" not in str(rows)


async def test_a_caller_who_streams_gets_a_notice_as_a_message(project, relay):
    agent = await project.open(DESK)
    events = [each async for each in agent.stream("chat", "person, please")]
    assert [each["text"] for each in events if each["type"] == "message"] == [Notices().handover]


@pytest.mark.slow
async def test_commands_work_with_no_server_on_a_restored_backup(project, relay):
    await project.open(DESK)
    failed, unknown = await leave_unsent(project, relay)
    handover = await hand_over(project, relay)
    await relay.settle()
    await project.close()

    async def command(*arguments):
        done = await project.command(*arguments)
        assert done.code == 0, done.err
        return done.out

    await command("backup", "copy.db")
    await command("restore", "copy.db")
    assert "No server is running." in await command("channels")
    assert "The relay answered with 403." in await command("outbox")
    await command("outbox", "resend", failed["id"])
    await command("outbox", "dismiss", unknown["id"])
    await command("handovers", "write", handover["id"], "Hello, Ada.")
    assert relay.texts()[1:] == ["You said failed", "Hello, Ada."]
    assert "staff (sent)\n  Hello, Ada." in await command("handovers", "show", handover["id"])
    outcome = json.loads(await command("handovers", "hand-back", handover["id"], "--note", "solved"))
    assert outcome["status"] == "completed"
    assert "Back: solved" in await command("channels", "messages", "chat/1")


@pytest.mark.slow
async def test_the_terminal_chats_with_a_chat_trigger(project, relay):
    project.flow(DESK)
    done = await project.command("chat", stdin="hi\nperson\n")
    assert "agent> You said hi" in done.out, done.err
    assert f"agent> {Notices().handover}" in done.out
    assert "see headrace handovers" in done.out
    assert relay.sent == []
