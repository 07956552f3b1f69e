"""Large bodies, and large variables."""

import json
from functools import partial
from io import BytesIO

from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import repeat
from benchmarks.harness.scenario import Bench, scenario

_REQUESTS = 10
_JSON = {"content-type": "application/json"}
_LINE = {"sku": "AB-12345", "quantity": 2, "price": 19.5, "note": "Leave it with the neighbour, please."}


@scenario()
async def large_body(bench: Bench) -> None:
    """A 5 MB order, passed through the webhook flow, and summed by a script."""
    for size in bench.sizes(5_000_000, 500_000):
        async with Headrace("orders", "totals") as server:
            bench.figures.record(f"{size / 1e6:g} MB", await _post_order(server, size))


async def _post_order(server: Headrace, size: int) -> dict[str, float]:
    lines = size // len(json.dumps(_LINE))
    body = json.dumps({"order": "A-1", "amount": 1, "lines": [_LINE] * lines}).encode()

    async def post(path: str, answer: object, _: int) -> None:
        reply = await server.request("POST", f"/webhook/{path}", data=BytesIO(body), headers=_JSON)
        expect(reply, answer, f"The answer at {path}")

    passed = await repeat(server, partial(post, "orders", {"order": "A-1", "lane": "direct"}), _REQUESTS, 1)
    summed = await repeat(server, partial(post, "totals", {"total": 2 * lines}), _REQUESTS, 1)
    memory = server.memory_mib()
    await server.expect_stored(2 * _REQUESTS)
    await server.stop()
    return {
        "Passed through (ms)": 1e3 / passed.per_second,
        "Passed through, CPU (ms)": passed.cpu * 1e3,
        "Summed by a script, CPU (ms)": summed.cpu * 1e3,
        "Stored for each run (MB)": server.database_mb() / (2 * _REQUESTS),
        "Memory (MiB)": memory,
    }
