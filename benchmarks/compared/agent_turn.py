from benchmarks.harness.chats import Chats
from benchmarks.harness.contenders import LANGGRAPH, Contender, LangGraph
from benchmarks.harness.load import CPU_MS, Load, repeat
from benchmarks.harness.mock import Mock
from benchmarks.harness.results import Ratio
from benchmarks.harness.scenario import Bench, scenario

AT_ONCE = 16


@scenario(Ratio("Agent turn, CPU", CPU_MS, LANGGRAPH, 3))
async def agent_turn(bench: Bench) -> None:
    """A turn in one of 1,000 histories, each with a full window of 10 turns, on an instant model."""
    users = bench.size(1000, 48)
    mock = await bench.start(Mock())
    servers = [await bench.start(kind("chat", MOCK_URL=mock.url)) for kind in bench.entrants(LangGraph)]
    chats = {server: Chats(server) for server in servers}

    async def everyone_speaks(server: Contender) -> Load:
        return await repeat(server, chats[server].turn, users, AT_ONCE)

    for server in servers:
        await repeat(server, chats[server].fill_window, users, AT_ONCE)
        await everyone_speaks(server)
    for server in bench.rounds(servers, 3):
        bench.figures.record(server.name, (await everyone_speaks(server)).in_milliseconds())
        await server.expect_stored(chats[server].turns.total())
