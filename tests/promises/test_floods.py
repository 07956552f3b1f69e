"""A real server's memory stays under the bound in docs/limits.md, whatever waits behind a slow service."""

import asyncio
import json

import psutil
import pytest

from headrace.common.limits import MIB
from tests.processes import until
from tests.promises.test_overload import Held

BOUND = 700 * MIB
BODIES = {"text": json.dumps("x" * MIB), "lists": json.dumps([[]] * (MIB // 4))}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kind", "count"), [("text", 900), ("lists", 60)])
async def test_a_flood_of_large_bodies_is_refused_before_memory_runs_out(project, site, kind, count):
    site.answer = Held()
    project.flow(f"""
        nodes:
          - {{type: webhookTrigger, name: hook, responseMode: immediate}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: Hello, timeout: 10m}}
        edges: [{{source: hook, target: post}}]
    """)
    server = await project.serve()
    statuses, sizes = [], []

    def measure():
        sizes.append(psutil.Process(server.process.pid).memory_info().rss)

    async def send(times):
        headers = {"content-type": "application/json"}
        for _ in range(times):
            response = await server.http.post(
                "/webhook/hook", content=BODIES[kind], headers=headers, timeout=None
            )
            statuses.append(response.status_code)
            measure()

    await asyncio.gather(*(send(count // 10) for _ in range(10)))
    assert set(statuses) == {202, 429}
    await until(lambda: site.received)
    await server.kill()
    await server.start()
    await send(10)
    assert max(sizes) < BOUND
