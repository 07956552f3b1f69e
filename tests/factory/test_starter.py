import asyncio
import signal

import pytest

from headrace import starters
from headrace.project.folder import Project
from tests.mosquitto import PROGRAM
from tests.ports import free_port
from tests.processes import HEADRACE


@pytest.mark.slow
@pytest.mark.skipif(not PROGRAM, reason="Mosquitto is not installed.")
async def test_one_command_runs_the_broker_the_oven_and_the_agent(tmp_path, mock):
    starters.create(folder := tmp_path / "oven", "factory")
    settings = folder / "headrace.yaml"
    provider = f'mock:test\nproviders: {{mock: {{kind: openai-compatible, baseUrl: "{mock.url}/v1"}}}}'
    port = free_port()
    settings.write_text(
        settings.read_text().replace(starters.LOCAL_MODEL, provider).replace("18830", str(port))
    )
    mock.answer = lambda request: '{"power": 100}'
    output = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*HEADRACE, "simulate", "--port", "0", cwd=folder, **output)
    try:
        said = await asyncio.wait_for(process.stdout.readuntil(b"power 25 %"), 60)
    finally:
        process.send_signal(signal.SIGINT)
        rest, _ = await process.communicate()
    assert b"WARNING" not in said + rest
    assert process.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", port)


def test_the_fresh_starter_passes_its_check_without_a_warning(tmp_path):
    starters.create(folder := tmp_path / "oven", "factory")
    (settings := folder / "headrace.yaml").write_text(
        settings.read_text().replace(
            starters.LOCAL_MODEL,
            "mock:test\nproviders: {mock: {kind: openai-compatible, baseUrl: 'http://unused.invalid'}}",
        )
    )
    assert Project(folder).check()[1] == []
