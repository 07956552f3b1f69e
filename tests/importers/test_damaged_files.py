"""Whatever a file holds, an import gives flows that pass their check, or a clear error."""

import json
import random
from pathlib import Path

import pytest

from headrace.common.errors import HeadraceError
from headrace.importers import import_text
from headrace.project.folder import Project
from tests.importers.conftest import node
from tests.importers.test_machinaos import CHAT, CHAT_EDGES, workflow

ODD = [
    None,
    True,
    -1,
    1e308,
    10**30,
    "",
    " ",
    "{{",
    "${X}",
    "a/b",
    "\n- x: `",
    "\0",
    "名",
    "input",
    [],
    [[]],
    [{}],
    {},
    {"t": 1},
]
EXPORTS = [json.loads(path.read_text("utf-8")) for path in sorted(Path(__file__).parent.glob("flows/*.json"))]
PLANT = [
    {
        "id": "b",
        "type": "mqtt-broker",
        "broker": "plant.invalid",
        "port": "1",
        "usetls": True,
        "credentials": {"user": "a"},
    },
    node("in", "mqtt in", "states", topic="a/#", qos="1", datatype="json", broker="b"),
    node("states", "factory-agent-states", "ask", systemPrompt="x", initialDelay="1"),
    node(
        "ask", "factory-agent-gemini", "out", model="m", temperature="1", maxMemoryLength="2", credentials={}
    ),
    node("out", "mqtt out", topic="", retain="", expiry="5", broker="b"),
    node("list", "actions", actions=[{"name": "a", "parameters": [{"name": "b"}]}]),
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def damaged(chance):
    export = chance.choice(EXPORTS)
    start = chance.randrange(len(export))
    sample = chance.choice(
        [export[start : start + 12], export[start : start + 12], PLANT, workflow(CHAT, CHAT_EDGES)]
    )
    sample = json.loads(json.dumps(sample))
    spots = [*places(sample)]
    for holder, key in chance.sample(spots, min(4, len(spots))):
        other, other_key = chance.choice(spots)
        holder[key] = json.loads(json.dumps(chance.choice([chance.choice(ODD), other[other_key]])))
    return json.dumps(sample)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_damaged_files(project, seed):
    chance, target, imported = random.Random(seed), Project(project.root), 0
    for _ in range(75):
        text = damaged(chance)
        try:
            bundle = import_text("main.json", text, target)
        except HeadraceError as error:
            assert error.code == "bad_file", text
        else:
            assert bundle.problems() == [], text
            imported += 1
    assert imported > 60
