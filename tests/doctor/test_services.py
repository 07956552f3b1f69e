"""The doctor tries channels, brokers, MCP servers and the browser, and disturbs no running server."""

import json

import pytest
from aiohttp import web

from tests.channels.mail import Mail, compose
from tests.channels.platforms import ECHO, connect
from tests.channels.slack import Slack
from tests.channels.telegram import Telegram
from tests.channels.whatsapp import WhatsApp
from tests.mcp.test_mcp import STDIO
from tests.processes import until

pytestmark = pytest.mark.slow


def configure(project, **settings):
    project.write("headrace.yaml", json.dumps(settings))


def faults(findings):
    return {check: each.message for (_, check), each in findings.items() if each.status == "fault"}


@pytest.mark.parametrize(
    ("make", "broken", "check"),
    [
        (Telegram, {"token": "1:a-wrong-token"}, "sending"),
        (Slack, {"signingSecret": "${secret.UNSET}"}, "receiving"),
        (lambda: Slack(socket=True), {"appToken": "xapp-a-wrong-token"}, "receiving"),
        (WhatsApp, {"token": "a-wrong-token"}, "sending"),
        (WhatsApp, {"appSecret": "${secret.UNSET}"}, "receiving"),
    ],
)
async def test_a_platform_is_tried_both_ways_and_sends_nothing(project, doctor, make, broken, check):
    async with make() as platform:
        configure(project, channels={"chat": platform.settings})
        assert [each.status for each in (await doctor()).values()] == ["ok", "ok"]
        configure(project, channels={"chat": platform.settings | broken})
        findings = await doctor()
        assert check in faults(findings)
        assert "a-wrong-token" not in str(findings)
        assert platform.received == []


async def test_telegram_is_neither_polled_nor_taken_from_another_program(project, doctor):
    async with Telegram() as telegram:
        telegram.webhook = {"url": "https://other.example/its-secret"}
        configure(project, channels={"tg": telegram.settings})
        [message] = faults(await doctor()).values()
        assert "webhook at other.example. " in message
        assert {name for name, _ in telegram.calls} == {"getMe", "getWebhookInfo"}

        telegram.webhook = {"url": "https://shop.example/channels/tg"}
        configure(project, channels={"tg": telegram.settings}, server={"publicUrl": "https://shop.example"})
        assert faults(await doctor()) == {}
        telegram.webhook_info = {
            "pending_update_count": 3,
            "last_error_date": 2**32,
            "last_error_message": "502",
        }
        assert "cannot deliver" in faults(await doctor())["receiving"]


async def test_a_running_server_keeps_its_channel(project, doctor):
    async with Telegram() as telegram:
        await connect(project, telegram, ECHO)
        assert faults(await doctor("tg")) == {}
        await telegram.write(1, "Hello")
        await until(lambda: telegram.texts(1))


async def test_mail_needs_both_logins_and_stays_unread(project, doctor):
    async with Mail() as mail:
        await mail.deliver(compose(1, "Hello"))
        configure(project, channels={"mail": mail.settings})
        assert faults(await doctor()) == {}
        assert len(await mail.unread()) == 1
        configure(project, channels={"mail": mail.settings | {"imap": mail.settings["imap"] + "/Absent"}})
        assert list(faults(await doctor())) == ["receiving"]
        configure(project, channels={"mail": mail.settings | {"smtpPassword": "a-wrong-password"}})
        assert list(faults(await doctor())) == ["sending"]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_a_broker_never_gets_the_servers_client_id(project, doctor, mosquitto, version):
    configure(project, brokers={"default": {"url": mosquitto.url, "clientId": "line-7", "version": version}})
    await project.open("nodes: [{type: mqttIn, name: reading, topic: oven}]")
    assert (await doctor())["default", "connection"].message == f"MQTT {version}."
    logins = [line for line in mosquitto.log.read_text().splitlines() if "New client connected" in line]
    assert [(" as line-7 " in line, " c1," in line) for line in logins] == [(True, False), (False, True)]


async def test_a_broker_that_refuses_or_is_down_is_reported(project, doctor, mosquitto):
    mosquitto.config = ""
    await mosquitto.restart_with("allow_anonymous false")
    configure(project, brokers={"default": {"url": mosquitto.url}})
    assert faults(await doctor()) == {"connection": "It refused: not authorized."}
    configure(project, brokers={"default": {"url": mosquitto.url, "clientId": "line-7"}})
    assert (await doctor())["default", "connection"].status == "warning"
    await mosquitto.kill()
    assert faults(await doctor()) == {"connection": "Nothing is listening at its address."}


async def test_an_mcp_server_must_start_and_have_the_tools_that_flows_name(project, doctor):
    configure(project, mcpServers={"shop": STDIO, "typo": STDIO, "gone": {"command": "no-such-program"}})
    project.flow("""
        nodes:
          - {type: trigger, name: start}
          - {type: mcpTool, name: right, server: shop, toolName: refund}
          - {type: mcpTool, name: wrong, server: typo, toolName: refnud}
        edges: [{source: start, target: right}, {source: right, target: wrong}]
    """)
    findings = await doctor()
    assert findings["shop", "tools"].status == "ok"
    assert 'Did you mean "refund"?' in findings["typo", "tools"].message
    assert 'no program "no-such-program"' in findings["gone", "tools"].message


async def test_the_browser_is_started_if_a_flow_needs_one(project, doctor, monkeypatch):
    project.flow("""
        nodes: [{type: trigger, name: start}, {type: browserTask, name: look, prompt: Look}]
        edges: [{source: start, target: look}]
    """)
    assert (await doctor("browser"))["chromium", "start"].status == "ok"
    monkeypatch.setenv("HEADRACE_BROWSER", "no-such-program")
    assert "not a program" in faults(await doctor("browser"))["start"]


async def test_a_collections_folders_and_sites_must_be_there(project, doctor, site):
    configure(project, knowledge={"help": {"sources": ["docs", f"{site.url}/help/"]}})
    site.answer = lambda _: web.Response(status=404)
    found = faults(await doctor("knowledge"))
    assert "cannot be listed" in found["docs"] and "404" in found[f"{site.url}/help/"]
    project.write("docs/a.md", "Gasket")
    site.answer = lambda _: web.Response(text="<a href=more>More</a>", content_type="text/html")
    assert faults(await doctor("knowledge")) == {}
    assert {each.path for each in site.received} == {"/help/"}


async def test_a_collection_that_only_a_flow_fills_needs_its_model(project, doctor, monkeypatch):
    monkeypatch.setattr("headrace.common.extras.find_spec", lambda _: None)
    configure(project)
    nodes = "[{type: trigger, name: save}, {type: addKnowledge, name: add, collection: notes, text: Hi}]"
    project.flow(f"{{nodes: {nodes}, edges: [{{source: save, target: add}}]}}")
    assert 'needs the "knowledge" extra' in faults(await doctor())["embedding"]
