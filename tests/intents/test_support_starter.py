"""The support starter with no key: a real server, the real local models, and words that are not its examples."""

import shutil

import pytest

from headrace import starters
from tests.channels.web import WebVisitors
from tests.llm.test_local import needs_extra
from tests.processes import until


@pytest.mark.slow
@needs_extra
@pytest.mark.timeout(1200)
async def test_a_newcomer_gets_an_answer_a_refund_and_a_person(project):
    shutil.rmtree(project.root)
    assert starters.create(project.root, "support") == starters.LOCAL_MODEL
    flow = (project.root / "flows/support.yaml").read_text().casefold()
    server = await project.serve()
    assert (checked := await project.command("check", "--strict")).code == 0, checked.out

    async def inbox(kind):
        return (await server.api("GET", f"/{kind}")).json()["items"]

    async with WebVisitors() as visitors:
        visitors.server_url = server.url
        tab = await visitors.tab()

        async def answer_to(sending):
            before = len(visitors.texts())
            await sending
            await until(lambda: len(visitors.texts()) > before, 400)
            return tab.conversation[-1]

        def write(text):
            assert text.casefold() not in flow
            return answer_to(visitors.write(1, text))

        answer = await write("Within how many days must I send a purchase back?")
        assert "30 days" in answer["text"]
        assert [each["source"] for each in answer["citations"]] == ["returns.md"]
        assert "order number" in (await write("my parcel still isn't here"))["text"]
        assert "$250" in (await write("it should be a-1002"))["text"]
        assert "Shall I refund $250" in (await write("Forget it, I'd rather have the money refunded"))["text"]
        assert "our staff" in (await answer_to(visitors.press(1, "Yes")))["text"]

        [approval] = await inbox("approvals")
        assert approval["arguments"] == {"orderId": "A-1002", "amount": 250}
        outcome = await answer_to(server.api("POST", f"/approvals/{approval['id']}", {"approved": True}))
        assert "A-1002 is refunded" in outcome["text"]

        assert (await write("could I talk with a human being"))["choices"] == ["Talk to a person"]
        await answer_to(visitors.press(1, "Talk to a person"))
        assert len(await inbox("handovers")) == 1

    async def post(message):
        reply = await server.http.post("/webhook/support", json={"message": message, "sessionId": "s"})
        return reply.json()["response"]

    assert "delivered" in await post("A-1001")
    assert "only in the chat" in await post("2")
