"""Agents with many streams, other providers, many tools or a long history."""

import asyncio
import json
import time
from contextlib import suppress
from functools import partial

from benchmarks.harness.chats import WINDOW, Chats
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.load import percentile, repeat, timed, typical_ms
from benchmarks.harness.mock import Mock, reply_to
from benchmarks.harness.processes import until
from benchmarks.harness.scenario import Bench, scenario

AT_ONCE = 16
PROVIDERS = {
    "OpenAI-compatible": ("mock:instant", ""),
    "OpenAI": ("openai:gpt-4.1", "/v1"),
    "Anthropic": ("anthropic:claude-sonnet-4-6", ""),
    "Gemini": ("gemini:gemini-3.8-flash", ""),
}
_TOOL = '''
@tool
async def lookup_{number}(order: str, limit: int = 10, fields: list[str] | None = None) -> str:
    """Look an order up in system number {number}, and return the fields that were asked for."""
    return f"{number}/{{order}}"
'''


@scenario()
async def streaming(bench: Bench) -> None:
    """5,000 turns begin at once, and the model holds every stream open after its first word."""
    for count in bench.sizes(5000, 200):
        async with Mock() as mock, Headrace("chat", MOCK_URL=mock.url, MODEL="held") as server:
            bench.figures.record(f"{count:,} turns", await _hold_streams(mock, server, count))


async def _hold_streams(mock: Mock, server: Headrace, count: int) -> dict[str, float]:
    chats, first_tokens = Chats(server), list[float]()
    memory, cpu, began = server.memory_mib(), server.cpu_seconds(), time.perf_counter()

    def note_first_token() -> None:
        first_tokens.append(time.perf_counter() - began)

    async def all_are_open() -> bool:
        return len(first_tokens) == count or turns.done()

    turns = asyncio.gather(*(chats.streamed_turn(user, note_first_token) for user in range(count)))
    with suppress(BenchmarkError):  # A ceiling on connections shows as fewer streams open.
        await until(all_are_open, "the first tokens", 60)
    open_at_once, grown = len(first_tokens), server.memory_mib() - memory
    await mock.release()
    await turns
    await server.expect_stored(count)
    return {
        "Streams open at once": open_at_once,
        "Memory for each (KiB)": grown * 1024 / count,
        "First token, median (s)": percentile(first_tokens, 50),
        "First token, p99 (s)": percentile(first_tokens, 99),
        "CPU for a whole turn (ms)": (server.cpu_seconds() - cpu) / count * 1e3,
    }


@scenario()
async def providers(bench: Bench) -> None:
    """An agent turn with a full window, through each provider's wire format."""
    mock = await bench.start(Mock())
    keys = {f"{name}_API_KEY": "not-a-real-key" for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
    for column, (model, path) in PROVIDERS.items():
        server = Headrace("chat", MOCK_URL=mock.url, **keys)
        if (provider := model.partition(":")[0]) != "mock":
            server.configure(model=model, providers={provider: {"baseUrl": mock.url + path}})
        async with server:
            bench.figures.record(column, await _try_provider(server, bench.size(160, AT_ONCE)))


async def _try_provider(server: Headrace, users: int) -> dict[str, float]:
    chats = Chats(server)
    await server.stop()
    start, first = await server.start(), await timed(chats.turn(users))
    await repeat(server, chats.fill_window, users, AT_ONCE)
    whole = await repeat(server, chats.turn, users, AT_ONCE)
    streamed = await repeat(server, chats.streamed_turn, users, AT_ONCE)
    await server.expect_stored(chats.turns.total())
    return whole.in_milliseconds() | {
        "CPU each, streamed without a pause (ms)": streamed.cpu * 1e3,
        "Start (s)": start,
        "First turn (ms)": first * 1e3,
        "Memory (MiB)": server.memory_mib(),
    }


@scenario()
async def many_tools(bench: Bench) -> None:
    """An agent with 50 tools calls one of them and answers."""
    mock = await bench.start(Mock())
    for count in bench.sizes(50, 50):
        server = Headrace("chat", MOCK_URL=mock.url)
        source = "from headrace import tool\n" + "".join(_TOOL.format(number=n) for n in range(count))
        server.write("tools/lookups.py", source)
        server.edit("chat", "agent", tools=[f"lookup_{number}" for number in range(count)])
        async with server:
            first = await timed(_call_tool(server, count, -1))
            load = await repeat(server, partial(_call_tool, server, count), bench.size(500, 50), AT_ONCE)
            await server.expect_stored(load.count)
            values = load.in_milliseconds() | {"First turn (ms)": first * 1e3}
            bench.figures.record(f"{count} tools", values)


async def _call_tool(server: Headrace, tools: int, user: int) -> None:
    message = f"call lookup_{user % tools} {json.dumps({'order': f'A{user}'})}"
    answer = reply_to(3, message, f"{user % tools}/A{user}")
    await server.exchange("chat", {"user_id": user, "message": message}, {"answer": answer})


@scenario()
async def long_history(bench: Bench) -> None:
    """A turn in a history of 10,000 messages, with a window and with all of it sent."""
    mock = await bench.start(Mock())
    for messages in bench.sizes(10_000, 400):
        async with Headrace("chat", MOCK_URL=mock.url) as server:
            bench.figures.record(f"{messages:,} messages", await _outgrow_window(server, messages // 2))


async def _outgrow_window(server: Headrace, turns: int) -> dict[str, float]:
    chats = Chats(server)
    for _ in range(turns):
        await chats.turn(0)
    windowed = await typical_ms(partial(chats.turn, 0))
    await server.edit("chat", "history", memoryType="buffer", maxHistoryLength=10**9).deploy()
    chats.window = 2 * turns
    whole = await repeat(server, lambda _: chats.turn(0), 10, 1)

    async def read() -> None:
        [history] = (await server.api("GET", "sessions/user0"))["items"]
        expect(len(history["messages"]), 2 * chats.turns[0], "The history's length")

    await server.expect_stored(chats.turns.total())
    return {
        f"Turn with a window of {WINDOW} (ms)": windowed,
        "Turn with all of it, CPU (ms)": whole.cpu * 1e3,
        "Read through the API (ms)": await typical_ms(read),
        "Memory (MiB)": server.memory_mib(),
    }
