"""The editor's figures in docs/editor.md. They assert no times: run `pytest -s tests/editor/measure.py`."""

import asyncio
import statistics
import time
from pathlib import Path

import pytest
from playwright.async_api import expect

from headrace.engine import ids

FRAMES = """() => {
    window.gaps = [];
    let last = performance.now();
    const tick = (now) => { gaps.push(now - last); last = now; requestAnimationFrame(tick); };
    requestAnimationFrame(tick);
}"""


def chain(length):
    nodes = [
        f'  - {{type: set, name: n{n}, values: {{v: "{{{{n{n - 1}.v ?? 1}}}}"}}}}' for n in range(1, length)
    ]
    edges = [f"  - {{source: n{n - 1}, target: n{n}}}" for n in range(1, length)]
    return "\n".join(
        ["nodes:", "  - {type: webhookTrigger, name: n0, path: go}", *nodes, "edges:", *edges, ""]
    )


async def timed(label, work):
    start = time.perf_counter()
    await work
    print(f"{label}: {(time.perf_counter() - start) * 1000:.0f} ms")


async def report_frames(label, page):
    gaps = sorted(await page.evaluate("gaps.splice(0).slice(2)"))
    late = gaps[int(len(gaps) * 0.95)]
    print(f"{label}: frames {statistics.median(gaps):.0f} ms, 95% {late:.0f} ms, longest {gaps[-1]:.0f} ms")


def cpu_seconds(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


@pytest.mark.parametrize("length", [30, 300])
async def test_dragging(open_editor, length):
    editor = await open_editor(chain(length))
    page = editor.page
    await expect(editor.nodes).to_have_count(length)
    print(f"\n{length} nodes")
    await editor.node("n20").hover()
    box = await editor.node("n20").bounding_box()
    await page.mouse.down()
    await page.evaluate(FRAMES)
    await page.mouse.move(box["x"] + 150, box["y"] + 200, steps=120)
    await report_frames("dragging one", page)
    await page.mouse.up()


async def report_cpu(label, server, *request, **query):
    """Of all the server's threads, which is steadier than the time on a shared machine."""
    before = cpu_seconds(server.process)
    answer = (await server.api(*request, **query)).json()
    print(f"{label}: {(cpu_seconds(server.process) - before) * 1000:.0f} ms of CPU")
    return answer


@pytest.mark.parametrize(("flows", "length"), [(1, 30), (1, 300), (1, 2000), (100, 20)])
async def test_saving(project, flows, length):
    for number in range(flows):
        project.flow(chain(length).replace("path: go", f"path: go{number}"), f"flow{number}")
    server = await project.serve()
    flow = (await server.api("GET", "/flows/flow0")).json()
    for name in "ABCDE":
        change = {
            "seen": flow["text"],
            "edits": [{"op": "set", "node": "n9", "values": {"displayName": name}}],
        }
        flow = await report_cpu(
            f"an edit among {flows} flows of {length}", server, "PATCH", "/flows/flow0", change
        )


async def test_a_million_runs(project, open_editor):
    agent = await project.open(chain(3))
    await agent.invoke("n0", {})
    fill = """
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)
        INSERT INTO runs (id, flow, trigger, session, kept, status, version, updated, tokens, cost, state)
        SELECT id - i * ?, flow, trigger, i, 0, IIF(i % 97, status, 'failed'),
            version, updated - i * 0.08, 15, 0.001, state
        FROM n, (SELECT * FROM runs LIMIT 1)
    """
    await agent.database.transact([(fill, (ids.first_at(0.08),))])
    await project.close()
    editor = await open_editor()
    await expect(editor.nodes).to_have_count(3)
    await editor.go("Inbox")
    await editor.sees("Nothing needs you")
    for time_asked in ("first", "second", "third"):
        await report_cpu(f"the overview, the {time_asked} time", editor.server, "GET", "/overview")
    opening = """async () => {
        const start = performance.now();
        location.hash = "/runs";
        while (!document.querySelector("tbody tr")) await new Promise(requestAnimationFrame);
        return Math.round(performance.now() - start);
    }"""
    print(f"the list of runs on screen: {await editor.page.evaluate(opening)} ms")


async def test_traffic(open_editor):
    """Each run is 30 steps. The server's CPU time a run is steadier than its rate on a shared machine."""
    editor = await open_editor(chain(30))
    page, server = editor.page, editor.server
    address = page.url.partition("#")[0]

    async def call_for(seconds):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
        end, calls = time.perf_counter() + seconds, 0
        while time.perf_counter() < end:
            writer.write(b"POST /webhook/go HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{}")
            await reader.readuntil(b"}")
            calls += 1
        writer.close()
        return calls

    for is_open in (False, True, False, True):
        await page.goto(address if is_open else "about:blank")
        await expect(editor.nodes).to_have_count(30 * is_open)
        await page.evaluate(FRAMES)
        before = cpu_seconds(server.process)
        runs = sum(await asyncio.gather(*(call_for(3) for _ in range(32))))
        cost = (cpu_seconds(server.process) - before) / runs * 1e6
        await report_frames(
            f"\neditor open: {is_open}, {runs * 10} steps a second, {cost:.0f} µs a run", page
        )


async def test_one_busy_run(open_editor):
    editor = await open_editor("""
        maxSteps: 60000
        nodes:
          - {type: trigger, name: start}
          - {type: set, name: count, values: {n: "{{(input.n ?? 0) + 1}}"}}
        edges:
          - {source: start, target: count}
          - {source: count, target: count, condition: input.n < 20000}
    """)
    await editor.tab("Test")
    await editor.field("Input").fill("{}")
    await editor.page.evaluate(FRAMES)
    await editor.button("Run the draft").click()
    await timed("\n20,000 streamed steps, and their trace", editor.sees("20000 ×"))
    await report_frames("meanwhile", editor.page)
