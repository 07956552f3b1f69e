from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.mock import Mock
from benchmarks.harness.results import Ceiling
from benchmarks.harness.scenario import Bench, scenario

STAY, ACT = "Keep asking", "Route, call a tool and confirm"


@scenario(
    Ceiling("Model calls to keep asking", STAY, 1), Ceiling("Model calls to route, act and confirm", ACT, 2)
)
async def model_calls(bench: Bench) -> None:
    """How many model calls one turn of a conversation flow takes."""
    mock = await bench.start(Mock())
    server = await bench.start(Headrace("refunds", MOCK_URL=mock.url))

    async def calls_for(message: str, status: str) -> int:
        before = (await mock.counts())["model"]
        reply = await server.webhook("refunds", {"sessionId": "alex", "message": message})
        expect((reply["status"], bool(reply["response"])), (status, True), "The turn's status and reply")
        return (await mock.counts())["model"] - before

    await calls_for("I want my money back.", "waiting")
    stay = await calls_for("Let me look for the number.", "waiting")
    act = await calls_for('call refund {"order": "A-7"}', "completed")
    [session] = (await server.api("GET", "sessions/alex"))["items"]
    expect(session["memory"], {"refunded": "A-7"}, "What the tool did")
    await server.expect_stored(2, "waiting")
    await server.expect_stored(1)
    bench.figures.record(server.name, {STAY: stay, ACT: act})
