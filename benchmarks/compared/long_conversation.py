from statistics import median

from benchmarks.harness.chats import WINDOW, Chats
from benchmarks.harness.contenders import LangGraph
from benchmarks.harness.load import timed
from benchmarks.harness.mock import Mock
from benchmarks.harness.results import Ceiling
from benchmarks.harness.scenario import Bench, scenario

SIZE, SLOWDOWN = "Database (MB)", "Late turn over early turn"
_COMPARED_TURNS = 50


@scenario(
    Ceiling("1,000 turns, MB stored", SIZE, 4),
    Ceiling("Turn 1,000 over turn 10, time", SLOWDOWN, 1.1),
)
async def long_conversation(bench: Bench) -> None:
    """One conversation of 1,000 turns, with a window of 10."""
    turns = bench.size(1000, 100)
    mock = await bench.start(Mock())
    for kind in bench.entrants(LangGraph):
        server = await bench.start(kind("chat", MOCK_URL=mock.url))
        chats = Chats(server)
        for _ in range(turns):
            await chats.turn(0)
        await server.expect_stored(turns)
        await server.stop()  # This folds the write-ahead log into the database.
        size = server.database_mb()

        # A young conversation takes turns with the old one, so that the machine's moods reach both.
        await server.start()
        for _ in range(WINDOW):
            await chats.turn(1)
        pairs = [(await timed(chats.turn(1)), await timed(chats.turn(0))) for _ in range(_COMPARED_TURNS)]
        early, late = (median(times) * 1e3 for times in zip(*pairs, strict=True))
        values = {SIZE: size, "Early turn (ms)": early, "Late turn (ms)": late, SLOWDOWN: late / early}
        bench.figures.record(server.name, values)
