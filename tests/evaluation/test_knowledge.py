import pytest

from tests.knowledge.conftest import embeddings, library  # noqa: F401
from tests.knowledge.test_nodes import answering

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(shop, project, library, mock):  # noqa: F811
    library.write("returns.md", "# Returns\n\nReturns are free for thirty days.")
    project.flow(answering("aiAgent", "knowledge"))
    mock.answer = lambda request: "It is so [returns.md] [parts.md]."
    return library


async def test_citations_are_graded_and_documents_are_embedded_once(shop, desk):
    trials = await shop.trials("""
        repeat: 2
        cases:
          - {send: "Are returns free?", expect: {cites: {source: returns.md, title: Returns}}}
          - {send: "Are returns free?", expect: {cites: prices.md}}
    """)
    assert [trial["passed"] for trial in trials] == [True, True, False, False]
    assert sum("thirty days" in text for text in desk.embeddings.texts) == 1


async def test_a_stored_conversation_searches_the_documents_of_today(shop, desk):
    agent = await desk.open()
    await agent.invoke("chat", {"message": "Which gasket fits?"})
    await desk.upload("parts.md", "Which gasket fits? The red gasket fits.")
    [trial] = await shop.trials("cases: [{conversations: {}, expect: {cites: parts.md}}]")
    assert trial["failures"] == []
