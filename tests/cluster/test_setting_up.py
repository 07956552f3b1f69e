"""Moving into a cluster, commands, TLS, and settings that are wrong."""

import asyncio
import shutil
import signal
import ssl
import subprocess
import sys

import pytest
from aiohttp import web

from headrace import Agent, HeadraceError
from tests.cluster.relay import Relay
from tests.cluster.services import Postgres
from tests.cluster.test_sharing import posting, saying, start
from tests.conftest import Workspace
from tests.engine.test_operators import GATED
from tests.ports import free_port
from tests.processes import until

ASKING = """
    nodes:
      - {type: trigger, name: hello}
      - {type: say, name: ask, text: "Name?", humanInTheLoop: true}
      - {type: say, name: greet, text: "After {{hello}} came {{messages.length}} messages."}
    edges: [{source: hello, target: ask}, {source: ask, target: greet}]
"""
SLEEPING = """
    nodes: [{type: trigger, name: nap}, {type: delay, name: wait, duration: 4s}, {type: say, name: up, text: awake}]
    edges: [{source: nap, target: wait}, {source: wait, target: up}]
"""


async def test_an_embedded_project_moves_with_all_that_waits(project):
    Workspace.settings(project)
    project.flow(ASKING, "asking")
    project.flow(SLEEPING, "sleeping")
    agent = await project.open(GATED.replace("EXPIRES", "1h"))
    await asyncio.gather(*(agent.invoke("hello", "hi", session_id=number) for number in range(300)))
    gated, behind = [await agent.invoke("start", 7, session_id="s") for _ in range(2)]
    asleep = await start(agent, "nap", None)
    await project.close()

    project.settings()
    with pytest.raises(HeadraceError, match="headrace move"):
        await project.open()
    moved = await project.command("move")
    assert (moved.code, moved.out) == (0, "Moved into PostgreSQL. Runs: 303. Conversations: 300.\n"), (
        moved.err
    )

    agent = await project.open()
    assert (await agent.invoke("hello", "Ada", session_id=299)).response.endswith("came 3 messages.")
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await agent.decide(approval["id"], True)
    assert [(await agent.result(run)).response for run in (gated.id, asleep)] == ["sent", "awake"]

    async def has_had_its_turn():
        return (await agent.trace(behind.id))["status"] == "approval"

    await until(has_had_its_turn)
    shutil.move(project.root / ".headrace/headrace.moved.db", project.root / ".headrace/headrace.db")
    assert "has runs already" in (await project.command("move")).err


async def test_commands_use_the_cluster_and_deploy_only_when_asked(project):
    await project.open(saying("live"))
    project.flow(saying("edited"))
    assert (await project.command("run", "go")).json["response"] == "live"
    assert "pg_dump" in (await project.command("backup", "copy.db")).err
    await project.close()
    assert "No server or worker is running" in (await project.command("deploy")).err


async def test_a_worker_that_is_told_to_stop_finishes_its_action(project, site):
    site.answer = lambda request: asyncio.sleep(1, web.Response())
    project.configure(serversWork=False)
    agent, worker = await project.open(posting(site)), await project.work()
    run = await start(agent, "go", "x")
    await until(lambda: site.received)
    worker.process.send_signal(signal.SIGTERM)
    assert ((await agent.result(run)).status, await worker.process.wait()) == ("completed", 0)


async def test_without_a_cluster_none_of_it_is_imported(project):
    Workspace.settings(project)
    project.flow(saying("hello"))
    script = """if True:
        import asyncio, sys, headrace.cli, headrace.server.http.serving
        async def main():
            headrace.cli.build()
            async with headrace.Agent.open(".") as agent:
                await agent.invoke("go")
        asyncio.run(main())
        print([name for name in ("asyncpg", "temporalio", "headrace.cluster") if name in sys.modules])
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=project.root, text=True) == "[]\n"
    assert "names no cluster" in (await project.command("worker")).err


async def test_wrong_settings_name_their_cause_and_no_password(project):
    right = dict(project.cluster)
    url, address = right["database"], right["temporal"]
    for wrong, cause in [
        ({"database": url.replace("tests-only", "wrong-and-secret")}, "password authentication failed"),
        ({"database": url + "x"}, "does not exist"),
        ({"database": "mysql://127.0.0.1/x"}, "Write it as postgresql://"),
        ({"database": "postgresql://u:wrong-and-secret@127.0.0.1:port/x"}, "cluster.database"),
        ({"database": "${env.NOT_SET}"}, "NOT_SET is not set"),
        ({"temporal": f"127.0.0.1:{free_port()}"}, "cluster.temporal"),
        ({"temporal": {"address": address, "namespace": "absent"}}, "absent is not found"),
        ({"temporal": {"address": address, "tls": {"ca": "absent.pem"}}}, "absent.pem"),
    ]:
        project.configure(**right | wrong)
        with pytest.raises(HeadraceError, match=cause) as raised:
            await project.open()
        assert "wrong-and-secret" not in raised.value.message


def make_certificates(folder):
    """An authority, and a certificate from it that serves both ends."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    authority = "-subj /CN=Authority -keyout ca.key -out ca.pem"
    leaf = """-subj /CN=localhost -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key
        -addext subjectAltName=IP:127.0.0.1,DNS:temporal.test -addext basicConstraints=CA:FALSE"""
    for options in (authority, leaf):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)


class SecurePostgres(Postgres):
    settings = ("ssl=on", "ssl_cert_file=../own.pem", "ssl_key_file=../own.key")

    def prepare(self):
        super().prepare()
        make_certificates(self.folder)
        if self.user:
            shutil.chown(self.folder / "own.key", self.user)


async def test_both_connections_can_use_tls(project, temporal):
    """Temporal's development server has no TLS of its own, so a proxy that demands a certificate stands before it."""
    with SecurePostgres() as postgres:
        ca, cert, key = (str(postgres.folder / name) for name in ("ca.pem", "own.pem", "own.key"))
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
        context.load_cert_chain(cert, key)
        context.set_alpn_protocols(["h2"])
        context.verify_mode = ssl.CERT_REQUIRED
        database = f"{postgres.empty_database()}?sslmode=verify-full&sslrootcert={ca}"
        project.flow(saying("hello"))
        async with Relay(temporal.port, context) as relay:
            address, tls = f"127.0.0.1:{relay.port}", {"ca": ca, "serverName": "temporal.test"}
            project.configure(database=database, temporal={"address": address, "tls": tls})
            with pytest.raises(HeadraceError, match="Temporal at"):
                await project.open()
            tls |= {"cert": cert, "key": key}
            project.configure(
                temporal={"address": f"{address}\r\n", "apiKey": "not-a-real-key\n", "tls": tls}
            )
            async with Agent.open(project.root) as agent:
                assert (await agent.invoke("go")).response == "hello"
                is_secure = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
                assert await agent.database.fetch(is_secure) == [(True,)]
