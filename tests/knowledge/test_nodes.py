import asyncio
import json
import subprocess
import sys

import pytest

from headrace.testing import scenarios
from tests.channels.relay import TOKEN, relay  # noqa: F401
from tests.mock_models import Call
from tests.processes import until

pytestmark = pytest.mark.slow
RETURNS = {"source": "returns.md", "title": "Returns", "page": None}
NOTES = """
    nodes:
      - {type: trigger, name: save}
      - {type: addKnowledge, name: add, collection: help, text: "{{input.text}}"}
      - {type: trigger, name: ask}
      - {type: searchKnowledge, name: find, collection: help}
    edges: [{source: save, target: add}, {source: ask, target: find}]
"""


def answering(host, edge):
    prompt = ', prompt: "{{input.message}}"' * (host == "aiAgent")
    return f"""
        nodes:
          - {{type: trigger, name: chat}}
          - {{type: {host}, name: answer{prompt}}}
          - {{type: searchKnowledge, name: docs, collection: help}}
        edges: [{{source: chat, target: answer}}, {{source: docs, target: answer, type: {edge}}}]
    """


def sent(request):
    return json.dumps(request.body, ensure_ascii=False)


async def found(agent, query, **caller):
    result = await agent.invoke("ask", {"query": query}, **caller)
    return [passage["text"] for passage in result.output["passages"]]


@pytest.fixture(autouse=True)
def documents(library):
    library.write("returns.md", "# Returns\nReturns are free within 30 days.")
    library.write("jobs.md", "# Jobs\nApprentices wanted.")


@pytest.mark.parametrize("host", ["aiAgent", "promptNode"])
async def test_a_knowledge_edge_searches_first_and_citations_are_checked(library, mock, host):
    agent = await library.open(answering(host, "knowledge"))
    mock.script("Yes [returns.md], for ever [jobs.md] [made-up.pdf p. 2].", "I do not know [returns.md].")
    result = await agent.invoke("chat", {"message": "Are returns free?"})
    assert "free within 30 days" in sent(mock.requests[0]) and "Apprentices" not in sent(mock.requests[0])
    assert (result.response, result.output["citations"]) == ("Yes [returns.md], for ever.", [RETURNS])
    trace = await agent.trace(result.id)
    assert trace["effects"][0]["result"]["passages"][0]["source"] == "returns.md"
    assert (
        trace["steps"][-1]["output"]["citations"] == [RETURNS] and "made-up.pdf" in trace["steps"][-1]["note"]
    )

    result = await agent.invoke("chat", {"message": "Volcanic eruptions?"})
    assert "found no passage" in sent(mock.requests[1])
    assert (result.response, result.output["citations"]) == ("I do not know.", [])


@pytest.mark.parametrize("host", ["aiAgent", "promptNode"])
async def test_a_model_searches_with_a_tool_and_cannot_widen_it(library, mock, host):
    agent = await library.open(answering(host, "tool"))
    await library.upload("contract.md", "Returns cost zebra.", customer="ann")
    widened = Call("docs", {"query": "returns", "customer": "ann", "filter": {}})
    mock.script([widened, Call("docs", {"query": "returns"})], "Free [returns.md] [contract.md].")
    result = await agent.invoke("chat", {"message": "Hello"}, customer="bob")
    assert "arguments for docs are wrong" in sent(mock.requests[1]) and "zebra" not in sent(mock.requests[1])
    assert result.output["citations"] == [RETURNS]


async def test_a_passage_from_an_earlier_turn_can_be_cited(library, mock):
    agent = await library.open(answering("promptNode", "tool"))
    mock.script(Call("docs", {"query": "returns"}), "Free.", "30 days [returns.md].")
    await agent.invoke("chat", {"message": "Returns?"}, session_id="s")
    assert (await agent.invoke("chat", {"message": "How long?"}, session_id="s")).output["citations"] == [
        RETURNS
    ]


@pytest.mark.parametrize("host", ["aiAgent", "promptNode"])
async def test_citations_reach_a_chat(library, relay, site, mock, host):  # noqa: F811
    library.configure(f'channels: {{chat: {{kind: relay, url: "{site.url}", token: {TOKEN}}}}}')
    chat = "chatTrigger, name: chat, channels: [chat], gather: 0"
    await library.open(answering(host, "knowledge").replace("trigger, name: chat", chat))
    mock.script("Yes [returns.md].")
    assert await relay.ask("Are returns free?") == "Yes [returns.md].\n\nSources: Returns"


async def test_after_a_crash_the_answer_cites_what_was_found_before(library, embeddings, mock):
    agent = await library.open(answering("aiAgent", "knowledge"))
    mock.script(asyncio.Future(), "Yes [returns.md].")
    accepted = await anext(stream := agent.stream("chat", {"message": "Are returns free?"}))
    await until(lambda: mock.requests)
    await stream.aclose()
    await agent.engine.journal.commit()
    (library.folder / "returns.md").unlink()
    agent = await library.project.crash()
    assert (await agent.result(accepted["runId"])).output["citations"] == [RETURNS]
    assert embeddings.texts.count("Are returns free?") == 1


async def test_without_the_extra_a_search_says_how_to_get_it(library, monkeypatch):
    monkeypatch.setattr("headrace.common.extras.find_spec", lambda _: None)
    agent = await library.project.open(NOTES)
    assert 'needs the "knowledge" extra' in (await agent.invoke("ask", "returns")).error["message"]


def test_the_libraries_load_only_when_a_collection_is_used():
    modules = "headrace.server.api.knowledge, headrace.nodes.agents.ai_agent, headrace.nodes.knowledge.add_knowledge"
    check = f"import sys, {modules}; assert not {{'numpy', 'onnxruntime', 'Stemmer'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


async def stored_text(project):
    if project.agent.project.settings.cluster:
        fetch = project.agent.database.fetch
        tables = await fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return repr([await fetch(f"SELECT * FROM {table}") for (table,) in tables]).encode()
    # Closing a file in this process would release SQLite's locks on it.
    files = [path for path in (project.root / ".headrace").rglob("*") if path.is_file()]
    reader = await asyncio.create_subprocess_exec("cat", *files, stdout=asyncio.subprocess.PIPE)
    return (await reader.communicate())[0]


async def test_a_customers_documents_are_theirs_alone_and_go_with_them(library):
    agent = await library.open(NOTES)
    await agent.invoke("save", {"text": "Contract number zebra"}, customer="ann@example.org")
    await agent.invoke("save", {"text": "Contract number otter"}, customer="bob")
    await agent.invoke("save", {"text": "Contract number planted"}, session_id="bob")
    await agent.invoke("save", {"text": "Contract templates"})
    assert await found(agent, "zebra", customer="ann@example.org") == ["Contract number zebra"]
    assert sorted(await found(agent, "contract", customer="bob")) == [
        "Contract number otter",
        "Contract templates",
    ]
    assert await found(agent, "contract") == ["Contract templates"]
    assert await found(agent, "contract", session_id="ann@example.org") == ["Contract templates"]

    export = (await library.project.api("GET", "/customers/ann@example.org/export")).json()
    assert [each["content"] for each in export["documents"]] == ["Contract number zebra"]
    await agent.customers.erase("ann@example.org")
    stored = await stored_text(library.project)
    assert [word in stored for word in (b"zebra", b"ann@example", b"otter")] == [False, False, True]


async def test_a_customer_who_is_erased_during_indexing_stays_erased(library, embeddings):
    agent = await library.open(NOTES)

    async def erase_first(_):
        embeddings.before_answer = None
        await agent.customers.erase("ann")

    embeddings.before_answer = erase_first
    await library.upload("contract.md", "Contract number zebra", customer="ann")
    assert b"zebra" not in await stored_text(library.project)


async def test_a_flow_adds_files_at_once_for_everyone(library):
    agent = await library.open(
        NOTES.replace('text: "{{input.text}}"', 'file: "{{input.file}}", shared: true')
    )

    def save(name, data):
        return agent.invoke(
            "save", {"file": {"filename": name, "mediaType": "", "data": data}}, customer="ann"
        )

    results = await asyncio.gather(*(save(f"{n % 3}.csv", b"part,n\nGasket,%d" % n) for n in range(9)))
    assert results[0].output == {"source": "0.csv", "passages": 1}
    assert len(await found(agent, "gasket", customer="bob")) == 3
    assert (await library.sync())["changed"] == 0
    assert "a.pdf cannot be read" in (await save("a.pdf", b"no")).error["message"]


async def test_check_names_a_collection_that_does_not_exist(library):
    library.project.flow(answering("aiAgent", "knowledge").replace("help", "halp"))
    assert ['Did you mean "help"?' in problem for problem in library.project.problems()] == [True]


async def test_a_scenario_searches_and_adds_apart_from_the_projects_data(library, embeddings):
    await library.open(NOTES)
    await library.upload("real.md", "Gasket in stock")
    library.project.write(
        "tests/notes.yaml",
        """
        steps:
          - {trigger: ask, send: returns, expect: {outputs: {find: {passages: [{source: returns.md}]}}}}
          - {trigger: save, send: {text: Gasket sold out}}
          - {trigger: ask, send: gasket, expect: {outputs: {find: {passages: [{text: Gasket sold out}]}}}}
        """,
    )
    embeddings.texts.clear()
    assert [await scenario.failure() for scenario in scenarios(library.project.root)] == [None]
    assert embeddings.texts == ["returns", "Gasket sold out", "gasket"]
    assert await library.sources("gasket") == ["real.md"]


async def test_shadow_mode_searches_the_projects_documents_and_adds_none(library):
    await library.open(NOTES)
    await library.upload("real.md", "Gasket zebra", customer="ann")
    await library.project.close()
    server = await library.project.serve("--shadow")

    async def run(trigger, input):
        return (
            await server.api("POST", "/runs", {"trigger": trigger, "input": input, "customer": "ann"})
        ).json()

    assert (await run("save", {"text": "Gasket sold out"}))["output"] == {"shadow": True}
    assert [each["source"] for each in (await run("ask", "gasket"))["output"]["passages"]] == ["real.md"]
    await server.kill()
    [copy] = (library.project.root / ".headrace").glob("*/**/knowledge.db")
    copy.with_name("knowledge.db.new").write_text("What a kill during the copy left: zebra")
    await (await library.open()).customers.erase("ann")
    assert b"zebra" not in await stored_text(library.project)


async def test_scenarios_embed_the_documents_once(library, embeddings):
    library.project.flow(NOTES)
    for name in "ab":
        step = "{trigger: ask, send: returns, expect: {outputs: {find: {passages: [{source: returns.md}]}}}}"
        library.project.write(f"tests/{name}.yaml", f"steps: [{step}]")
    assert [await scenario.failure() for scenario in scenarios(library.project.root)] == [None, None]
    assert sum("Apprentices" in text for text in embeddings.texts) == 1


@pytest.mark.parametrize(
    ("node", "edge", "warnings"),
    [
        ('searchKnowledge, filter: {plan: "{{input.plan}}"}', "tool", 1),
        ('searchKnowledge, filter: {plan: "{{input.plan}}"}', "knowledge", 0),
        ('searchKnowledge, filter: {plan: "{{chat.plan}}"}, query: "{{input.q}}"', "tool", 0),
        ('addKnowledge, text: Hi, customer: "{{input.account}}"', "tool", 1),
    ],
)
async def test_check_warns_where_a_model_would_choose_whose_documents(library, node, edge, warnings):
    library.project.flow(answering("aiAgent", edge).replace("searchKnowledge", node))
    assert ["the model chooses" in problem for problem in library.project.problems()] == [True] * warnings
