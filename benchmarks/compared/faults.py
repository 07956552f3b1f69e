import asyncio

from benchmarks.harness.contenders import Contender, Headrace, LangGraph, NodeRed
from benchmarks.harness.mock import Mock, message
from benchmarks.harness.results import Ceiling
from benchmarks.harness.scenario import Bench, scenario

RUNS = 20
LOST, REPEATED = "Lost, or left to be found by hand", "Actions repeated"
FORGOTTEN, STALE = "Turns missing from the history", "Answered from a stale history"
_SECONDS_TO_FINISH = 4


@scenario(Ceiling("Runs lost to kill -9", LOST, 0), Ceiling("Actions repeated after kill -9", REPEATED, 0))
async def crash(bench: Bench) -> None:
    """`kill -9` with 20 accepted runs, each waiting between two actions, and then a restart."""
    for kind in bench.entrants(NodeRed, LangGraph):
        await _crash(bench, kind, is_mid_action=False)


@scenario(
    Ceiling("Runs lost to kill -9 in an action", LOST, 0),
    Ceiling("Actions repeated after kill -9 in one", REPEATED, 0),
)
async def crash_in_action(bench: Bench) -> None:
    """The same, but the first action has reached its service, whose answer has not come back."""
    for kind in bench.entrants(NodeRed, LangGraph):
        await _crash(bench, kind, is_mid_action=True)


async def _crash(bench: Bench, kind: type[Contender], *, is_mid_action: bool) -> None:
    async with Mock() as mock, kind("shipping", MOCK_URL=mock.url) as server:
        if not is_mid_action:
            await mock.release()
        await asyncio.gather(*(server.webhook("shipping", {"order": number}) for number in range(RUNS)))
        await mock.wait_for("charge", RUNS)
        await asyncio.sleep(0.5)
        await server.kill()
        await mock.release()
        await server.start()
        await asyncio.sleep(_SECONDS_TO_FINISH)
        actions = await mock.counts()
        finished = sum(f"ship/{number}" in actions for number in range(RUNS))
        asking = server.stored("uncertain") if isinstance(server, Headrace) else 0
        values = {
            "Finished by themselves": finished,
            "Asking an operator if the action happened": asking,
            LOST: RUNS - finished - asking,
            REPEATED: actions.total() - len(actions),
        }
        bench.figures.record(server.name, values)


@scenario(
    Ceiling("Turns lost, of 20 at once", FORGOTTEN, 0), Ceiling("Stale answers, of 20 at once", STALE, 0)
)
async def crowded_conversation(bench: Bench) -> None:
    """20 messages at once in one conversation, on a model that takes 0.2 s."""
    mock = await bench.start(Mock())
    for kind in bench.entrants(NodeRed, LangGraph):
        server = kind("chat", MOCK_URL=mock.url, MODEL="slow", WINDOW="100")
        if isinstance(server, Headrace):
            server.edit("chat", "history", windowSize=100)
        await bench.start(server)
        seen = await asyncio.gather(*(_turns_seen(server, number) for number in range(RUNS)))
        kept = await _turns_seen(server, RUNS)
        await server.expect_stored(RUNS + 1)
        bench.figures.record(server.name, {FORGOTTEN: RUNS - kept, STALE: RUNS - len(set(seen))})


async def _turns_seen(server: Contender, number: int) -> int:
    """How many earlier turns the model was sent with this message."""
    reply = await server.webhook("chat", {"user_id": "alex", "message": message(str(number))})
    return int(reply["answer"].partition(":")[0]) // 2
