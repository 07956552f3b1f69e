"""Opens a project whose one channel is a stand-in."""

import json
from functools import partial

from headrace.integrations.channels import health
from headrace.store import chat_queries
from tests.channels.slack import Slack
from tests.channels.telegram import Telegram
from tests.channels.whatsapp import WhatsApp
from tests.processes import until

STAND_INS = {
    "telegram": Telegram,
    "slack": Slack,
    "socket": partial(Slack, socket=True),
    "whatsapp": WhatsApp,
}
PNG = b"\x89PNG\r\n\x1a\n a picture"
ECHO = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: say, name: echo, text: "{{input.message}}"}
    edges: [{source: chat, target: echo}]
"""
AGENT = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
    edges: [{source: chat, target: agent}]
"""
MENU = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: say, name: menu, text: Which?, choices: %s, humanInTheLoop: true}
      - {type: say, name: picked, text: "Picked {{input.message}}."}
    edges: [{source: chat, target: menu}, {source: menu, target: picked}]
"""
RETURN_FILES = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: sendMessage, name: back, text: "{{input.message}}", attachments: "{{input.attachments}}"}
    edges: [{source: chat, target: back}]
"""
SEND = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: trigger, name: send}
      - {type: sendMessage, name: out, to: "{{input.to}}", text: "{{input.text}}", attachments: "{{input.files}}"}
    edges: [{source: send, target: out}]
"""


async def connect(project, platform, flow=None, more="", **settings):
    project.settings(f"channels: {json.dumps({platform.name: platform.settings | settings})}\n{more}")
    await project.open(flow)
    platform.server_url = f"http://127.0.0.1:{project.port}"


async def send(project, platform, to, text="", files=()):
    """Through the flow `SEND`."""
    result = await project.agent.invoke(
        "send", {"to": f"{platform.name}:{to}", "text": text, "files": [*files]}
    )
    assert result.status == "completed", result.error
    await settle(project)


async def settle(project):
    """Wait until no run is running, and nothing is being sent."""

    async def is_idle():
        sql = "SELECT 1 FROM runs WHERE status = 'running' UNION SELECT 1 FROM outbox WHERE state IN (?, ?)"
        return not await project.agent.database.fetch(sql, ("queued", "sending"))

    await until(is_idle, 20)


async def runs(project):
    [(total,)] = await project.agent.database.fetch("SELECT COUNT(*) FROM runs")
    return total


async def errors(project, state):
    return [row.error for _, row in await chat_queries.outbox(project.agent.database, state, 100)]


async def fault(project):
    [status] = await health.channels(project.agent.engine)
    return status["error"]


def once(method, response):
    """For a stand-in's `refuse`."""
    responses = [response]
    return lambda name, fields: responses.pop() if responses and name == method else None
