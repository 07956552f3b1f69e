"""A shop whose agent can refund orders, and a bank that counts what it is sent."""

import asyncio
import json
import shutil
import subprocess
import time
from contextlib import suppress

import jwt
from aiohttp import web

from headrace import HeadraceError
from headrace.operations import backups
from headrace.project.data_folder import DataFolder
from headrace.project.folder import Project
from tests.mock_models import Call
from tests.processes import until

SIGNING_KEY = "a signing key that is long enough for HS256"
REFUND = """
    import json, urllib.request

    @tool(OPTIONS)
    def refund(order: str, amount: float = 20, reason: str = ""):
        request = urllib.request.Request("BANK/pay", json.dumps({"order": order}).encode())
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)
"""
CHAT = """
    nodes:
      - {type: webhookTrigger, name: chat}
      - {type: aiAgent, name: agent, prompt: "{{chat.body.message}}", tools: [refund]}
      - {type: simpleMemory, name: history, sessionId: "{{chat.body.user}}"}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
"""


def with_refund_tool(project, site, options=""):
    project.tools(REFUND.replace("BANK", site.url).replace("OPTIONS", options))


def paid(site):
    return [json.loads(arrival.body)["order"] for arrival in site.received]


def lose_the_answer(request):
    request.transport.close()
    return web.Response()


def insisting(request):
    """It refunds whatever order is named, whatever the history says, and then repeats what the tool told it."""
    role, text = request.messages[-1]
    if role == "user" and text.startswith("refund "):
        order, *reason = text.split()[1:]
        return Call("refund", {"order": order, "reason": " ".join(reason)})
    return f"Noted: {text}"


def bearer(customer, **claims):
    return {"authorization": f"Bearer {jwt.encode({'sub': customer, **claims}, SIGNING_KEY)}"}


async def say(project, user, message, headers=None, **more):
    body = {"user": user, "message": message, **more}
    return await project.http.post("/webhook/chat", json=body, headers=headers)


async def runs(project, **filters):
    """Oldest first."""
    return (await project.api("GET", "/runs", limit=1000, **filters)).json()["items"][::-1]


async def settled(project, count=None):
    """The runs, once none is running."""

    async def look():
        listed = await runs(project)
        is_quiet = all(run["status"] != "running" for run in listed)
        return listed if is_quiet and len(listed) >= (count or 1) else None

    return await until(look, 240)


async def back_up(project):
    """Returns the file. The project stays open."""
    file = project.root.parent / f"backup-{time.monotonic_ns()}"
    if cluster := getattr(project, "cluster", None):
        await postgres("pg_dump", "--format=custom", "--file", file, "--dbname", cluster["database"])
    else:
        await backups.back_up(project.agent.data, file)
    return file


async def restore(project, file, *, after_losing_the_disk=True):
    """Stop at once, as in a crash, and go back to the file. The project is left closed."""
    project.agent.drain_seconds = 0
    await project.close()
    if cluster := getattr(project, "cluster", None):
        from headrace.cluster.restoring import note_restore

        await postgres("pg_restore", "--clean", "--dbname", cluster["database"], file)

        async def is_noted():
            with suppress(HeadraceError):  # PostgreSQL may not have seen the connections end yet.
                return await note_restore(Project(project.root)) >= 0

        await until(is_noted)
        return
    if after_losing_the_disk:
        shutil.rmtree(project.root / ".headrace")
    await backups.restore(DataFolder(project.root / ".headrace"), file)


async def stored_bytes(project):
    """Every file of the data folder, and on a cluster every live row."""
    files = b"".join(path.read_bytes() for path in (project.root / ".headrace").rglob("*") if path.is_file())
    if not hasattr(project, "cluster"):
        return files
    database = project.agent.database
    tables = await database.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = [row for (table,) in tables for row in await database.fetch(f"SELECT * FROM {table}")]
    return files + b"".join(
        each if isinstance(each, bytes) else str(each).encode() for row in rows for each in row
    )


async def postgres(name, *arguments):
    from tests.cluster.services import program

    await asyncio.to_thread(subprocess.run, [program(name), *arguments], check=True)
