from collections.abc import Awaitable, Callable

from benchmarks.harness.channels import TelegramChats, WidgetChats
from benchmarks.harness.chats import Chats
from benchmarks.harness.contenders import HEADRACE, Headrace
from benchmarks.harness.load import repeat
from benchmarks.harness.mock import Mock
from benchmarks.harness.results import Ceiling
from benchmarks.harness.scenario import Bench, scenario

_AT_ONCE = 100
"""A chat's run first waits a second for more messages, so it takes this many to share commits as webhooks do."""
_TELEGRAM, _WIDGET = "Telegram over webhook", "Widget over streamed webhook"


@scenario(
    Ceiling("Telegram turn over agent turn, CPU", _TELEGRAM, 1.5),
    Ceiling("Widget turn over streamed turn, CPU", _WIDGET, 1.5),
)
async def chat_turn(bench: Bench) -> None:
    """The agent turn again, with the message in and its answer out through a channel."""
    users, mock = bench.size(200, 24), await bench.start(Mock())
    webhook, telegram, widget = (Headrace(app, MOCK_URL=mock.url) for app in ("chat", "channel", "channel"))
    enter, callers = bench.processes.enter_async_context, Chats(webhook)
    ways: dict[str, tuple[Headrace, Callable[[int], Awaitable[None]], int]] = {
        "Webhook": (webhook, callers.turn, 16),
        "Telegram": (telegram, (await enter(TelegramChats(telegram))).turn, _AT_ONCE),
        "Streamed webhook": (webhook, callers.streamed_turn, 16),
        "Widget": (widget, (await enter(WidgetChats(widget))).turn, _AT_ONCE),
    }
    for server in (webhook, telegram, widget):
        await bench.start(server)

    async def cpu_ms(way: str) -> float:
        server, turn, at_once = ways[way]
        return (await repeat(server, turn, users, at_once)).cpu * 1e3

    for way in ("Webhook", "Telegram", "Widget"):
        for _ in range(bench.size(callers.window, 1)):
            await cpu_ms(way)
    for way in bench.rounds([*ways], 5):
        bench.figures.record(HEADRACE, {f"{way}, CPU each (ms)": await cpu_ms(way)})
    cost = {way: bench.figures.get(f"{way}, CPU each (ms)", HEADRACE) or 0 for way in ways}
    ratios = {
        _TELEGRAM: cost["Telegram"] / cost["Webhook"],
        _WIDGET: cost["Widget"] / cost["Streamed webhook"],
    }
    bench.figures.record(HEADRACE, ratios)
