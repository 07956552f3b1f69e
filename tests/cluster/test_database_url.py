"""The database's URL means what it means to psql, and nothing that asks for security is dropped."""

import asyncio
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from headrace import HeadraceError
from headrace.store.postgres import Postgres
from tests.cluster.test_setting_up import SecurePostgres
from tests.cluster.test_sharing import saying
from tests.ports import free_port

BOUND = "sslmode=require&channel_binding=require"


@pytest.fixture(scope="module")
def secure():
    with SecurePostgres() as service:
        yield service


async def ask(url, sql="SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"):
    database = Postgres(url, 2)
    try:
        await database.open()
        return (await database.fetch(sql))[0][0]
    finally:
        await database.close()


@pytest.mark.parametrize(
    "query",
    [
        BOUND,
        "channel_binding=require&connect_timeout=10",
        "channel_binding=prefer&gssencmode=disable&sslsni=1&sslcompression=0&client_encoding=UTF8",
        "keepalives=1&keepalives_idle=30&tcp_user_timeout=9000&fallback_application_name=x&connect_timeout=0",
        "hostaddr=127.0.0.1&ssl=true",
    ],
)
async def test_what_psql_takes_is_taken(secure, query):
    url = f"{secure.url}?{query}&options=-c%20search_path%3Dshop"
    url = url.replace("@127.0.0.1", "@unused.invalid") if "hostaddr" in query else url
    assert subprocess.check_output(["psql", "-XAt", url, "-c", "SHOW search_path"], text=True) == "shop\n"
    assert (await ask(url), await ask(url, "SHOW search_path")) == (True, "shop")


async def test_a_server_runs_on_a_bound_connection(project, secure):
    project.configure(database=f"{secure.empty_database()}?{BOUND}&connect_timeout=10")
    project.flow(saying("hello"))
    await project.serve()
    assert "hello" in (await project.command("run", "go")).out


async def test_timeouts_reach_the_socket(postgres):
    connection = await Postgres(f"{postgres.url}?keepalives_count=7", 2).connect()
    end = connection._transport.get_extra_info("socket")
    assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 7
    await connection.close()
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(HeadraceError, match="no answer in time"),
    ):
        async with asyncio.timeout(4):  # The default is 5 s.
            await ask(f"postgresql://a@127.0.0.1:{silent.getsockname()[1]}/b?connect_timeout=1")


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("channel_binding=require", "does not offer TLS"),
        ("channel_binding=require&sslmode=disable", "needs TLS"),
        ("channel_binding=required", "must be disable, prefer or require"),
        ("requiressl=1", "rejected SSL"),
        ("sslrootcert=system", "rejected SSL|no file of authorities"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("gssencmode=require", "gssencmode only as disable or prefer"),
        ("require_auth=md5", "require_auth"),
        ("requirepeer=postgres", "does not support requirepeer"),
        ("connect_timeout=soon", "whole number"),
    ],
)
async def test_security_that_cannot_be_given_is_refused(postgres, query, cause):
    with pytest.raises(HeadraceError, match=cause):
        await ask(f"{postgres.url}?{query}")


@pytest.mark.parametrize("variable", ["PGCHANNELBINDING", "PGSERVICE"])
async def test_the_environment_and_a_service_file_can_ask_for_it_too(
    postgres, tmp_path, monkeypatch, variable
):
    (tmp_path / "services").write_bytes(b"\xef\xbb\xbf[require]\r\nchannel_binding=require\r\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv(variable, "require")
    with pytest.raises(HeadraceError, match="does not offer TLS"):
        await ask(postgres.url)


@asynccontextmanager
async def proxy(database, folder, passes_first):
    """Ends TLS with a certificate of its own, after passing some connections through untouched."""
    options = "-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=proxy -keyout key -out cert"
    subprocess.run(f"openssl req {options}".split(), cwd=folder, check=True, capture_output=True)
    as_server, as_client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl._create_unverified_context()
    as_server.load_cert_chain(folder / "cert", folder / "key")
    tasks = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        is_passed = len(tasks) <= passes_first
        from_database, to_database = await asyncio.open_connection("127.0.0.1", database.port)
        with suppress(OSError):
            if not is_passed:
                to_database.write(await reader.readexactly(8))
                answer = await from_database.readexactly(1)
                await to_database.start_tls(as_client)
                writer.write(answer)
                await writer.start_tls(as_server)
            await asyncio.gather(
                pipe(reader, to_database), pipe(from_database, writer), return_exceptions=True
            )
        writer.transport.abort()
        to_database.transport.abort()

    async with await asyncio.start_server(serve, "127.0.0.1", port := free_port()):
        yield database.url.replace(str(database.port), str(port))
        await asyncio.wait(tasks)


@pytest.mark.parametrize(("passes_first", "cause"), [(0, "channel binding check failed"), (1, "has changed")])
async def test_channel_binding_refuses_a_proxy_that_ends_tls(secure, tmp_path, passes_first, cause):
    async with proxy(secure, tmp_path, passes_first) as url:
        with pytest.raises(HeadraceError, match=cause):
            await ask(f"{url}?{BOUND}")
        assert await ask(f"{url}?sslmode=require")
