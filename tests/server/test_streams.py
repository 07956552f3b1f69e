"""A caller sees no more in a stream, a `done` event or a 202 than the reply would show."""

import json
from itertools import pairwise

import pytest

from tests.mock_models import Answer, Call

NODES = {
    "hook": {"type": "webhookTrigger", "path": "in"},
    "triage": {"type": "chatModel", "prompt": "triage"},
    "agent": {"type": "aiAgent", "prompt": "agent"},
    "editor": {"type": "chatModel", "prompt": "editor"},
    "chat": {"type": "promptNode", "prompt": "chat"},
    "ask": {"type": "promptNode", "prompt": "ask", "humanInTheLoop": True},
    "note": {"type": "say", "text": "NOTE"},
    "sorry": {"type": "say", "text": "SORRY"},
    "keep": {"type": "set", "values": {"answer": "{{input.response}}"}},
    "mask": {"type": "set", "values": {"response": "masked"}},
    "left": {"type": "junction"},
    "right": {"type": "junction"},
    "both": {"type": "merge"},
    "catch": {"type": "catch"},
    "judge": {"type": "function", "code": "throw 'no'"},
    "ok": {"type": "approval"},
    "reply": {"type": "webhookResponse", "body": {"text": "{{agent.response}}"}},
    "whole": {"type": "webhookResponse"},
    "kept": {"type": "webhookResponse", "body": "It says: {{input.answer}}"},
    "short": {"type": "webhookResponse", "body": "{{agent.response.slice(0, 2)}}"},
    "usage": {"type": "webhookResponse", "body": "{{agent.usage}}"},
    "empty": {"type": "webhookResponse", "statusCode": 204},
    "thanks": {"type": "webhookResponse", "body": "thanks"},
}
WORDS = ("TRIAGE", "AGENT", "EDITOR", "CHAT", "ASK", "NOTE", "SORRY")


def flow(*chains):
    """Each chain is names in order. `name?` has a condition that fails, `name:` is else, and `name!` takes errors."""
    kinds = {"?": {"condition": "1 > 2"}, ":": {"condition": "else"}, "!": {"port": "error"}}
    chains = [chain.split() for chain in chains]
    names = {name.rstrip("?:!") for chain in chains for name in chain}
    edges = [
        {"source": source.rstrip("?:!"), "target": target.rstrip("?:!"), **kinds.get(target[-1], {})}
        for chain in chains
        for source, target in pairwise(chain)
    ]
    return json.dumps({"nodes": [NODES[name] | {"name": name} for name in sorted(names)], "edges": edges})


@pytest.fixture
def speaking(mock):
    """Each model answers with the name of its node, in capitals."""

    def answer(request):
        prompt = request.system + str(request.messages)
        return next(word for word in WORDS if word.lower() in prompt) + " speaks"

    mock.answer = answer


async def stream(project, **body):
    response = await project.http.post("/webhook/in", json=body, headers={"accept": "text/event-stream"})
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


def words_in(value):
    return {word for word in WORDS if word in str(value)}


@pytest.mark.parametrize(
    ("chains", "as_tokens"),
    [
        (["hook agent"], "AGENT"),
        (["hook agent reply"], "AGENT"),
        (["hook agent whole"], "AGENT"),
        (["hook agent keep kept"], "AGENT"),
        (["hook agent reply", "agent thanks!"], "AGENT"),
        (["hook agent keep reply", "catch thanks"], "AGENT"),
        (["hook agent", "agent sorry!"], "AGENT"),
        (["hook triage agent reply"], "AGENT"),
        (["hook triage agent"], "AGENT"),
        (["hook triage thanks?", "triage agent: reply"], "AGENT"),
        (["hook left both agent reply", "hook right both"], "AGENT"),
        (["hook note agent reply"], "AGENT"),
        (["hook agent reply editor"], "AGENT"),
        (["hook agent reply note"], "AGENT"),
        (["hook triage", "hook agent reply"], "AGENT"),
        (["hook note chat"], "CHAT"),
        (["hook ask thanks"], "ASK"),
        (["hook agent editor"], "EDITOR"),
        (["hook agent editor whole"], "EDITOR"),
        (["hook agent note"], ""),
        (["hook agent thanks"], ""),
        (["hook chat thanks"], ""),
        (["hook agent mask whole"], ""),
        (["hook agent short"], ""),
        (["hook agent usage"], ""),
        (["hook agent empty"], ""),
        (["hook agent reply?", "agent thanks:"], ""),
        (["hook agent judge reply"], ""),
        (["hook agent judge"], ""),
        (["hook agent ok reply"], ""),
        (["hook thanks note agent"], ""),
        (["hook thanks", "hook note"], ""),
        (["hook agent editor?", "agent left:"], ""),
    ],
    ids=lambda value: ", ".join(value) if isinstance(value, list) else "",
)
async def test_a_stream_shows_no_more_than_the_reply(project, speaking, chains, as_tokens):
    await project.open(flow(*chains))
    plain, events = await project.http.post("/webhook/in", json={}), await stream(project)
    assert words_in(events) == words_in(plain.text)
    tokens = "".join(event["text"] for event in events if event["type"] == "token")
    assert tokens == (f"{as_tokens} speaks" if as_tokens else "")
    if plain.status_code == 200 and "reply" not in events[-1]:
        messages = [event["text"] for event in events if event["type"] == "message"]
        assert "\n\n".join(messages) == events[-1]["response"] == plain.json()["response"]


@pytest.mark.parametrize(
    ("chain", "shown"),
    [
        ("hook triage ok agent", None),
        ("hook agent ok reply", None),
        ("hook note ok thanks", None),
        ("hook triage note ok agent", "NOTE"),
        ("hook note triage ok agent", "NOTE"),
    ],
)
async def test_a_202_holds_only_what_the_reply_will(project, speaking, chain, shown):
    await project.open(flow(chain))
    accepted = await project.http.post("/webhook/in", json={})
    project.flow(flow("hook agent"))
    await project.agent.deploy()
    polled = await project.http.get(accepted.json()["resultUrl"])
    assert [(each.status_code, each.json()["response"]) for each in (accepted, polled)] == [(202, shown)] * 2


async def test_a_private_node_is_not_taken_for_its_namesake_in_another_flow(project, speaking):
    private = [
        NODES["triage"] | {"name": "agent"},
        {"type": "jumpToNode", "name": "on", "targetNodeId": "b/agent"},
    ]
    edges = [{"source": "hook", "target": "agent"}, {"source": "agent", "target": "on"}]
    project.flow(flow("agent reply"), "b")
    await project.open(json.dumps({"nodes": [NODES["hook"] | {"name": "hook"}, *private], "edges": edges}))
    assert words_in(await stream(project)) == {"AGENT"}


async def test_words_before_a_tool_call_are_declared_void(project, mock):
    project.tools("@tool\ndef look(): ...")
    mock.script(Answer("Checking", [Call("look")]), "Found")
    await project.open(flow("hook agent reply").replace('"prompt"', '"tools": ["look"], "prompt"'))
    shown = [(event["type"], event.get("text")) for event in await stream(project)][1:-1]
    assert shown == [("token", "Checking"), ("reset", None), ("token", "Found"), ("message", "Found")]


async def test_a_node_that_stays_streams_its_later_turns_too(project, mock):
    nodes = [NODES["hook"], NODES["ask"] | {"canStayOnNode": True}, NODES["note"]]
    named = [node | {"name": name} for node, name in zip(nodes, ["hook", "ask", "note"], strict=True)]
    leave = {"source": "ask", "target": "note", "type": "promptCondition", "prompt": "They are done."}
    await project.open(json.dumps({"nodes": named, "edges": [{"source": "hook", "target": "ask"}, leave]}))
    mock.script("First", "Second", Answer("Leaving", [Call("go_to_note")]))
    turns = [await stream(project, message="Hi", sessionId="s") for _ in range(3)]
    assert [[(event["type"], event.get("text")) for event in turn][1:-1] for turn in turns] == [
        [("token", "First"), ("message", "First")],
        [("token", "Second"), ("message", "Second")],
        [("token", "Leaving"), ("reset", None), ("message", "NOTE")],
    ]
