import json

import pytest


def flow_of(code, edges=(), more=(), **settings):
    """JSON is YAML. The trigger `start` leads to the function `fn`."""
    nodes = [
        {"type": "trigger", "name": "start"},
        {"type": "function", "name": "fn", "code": code, **settings},
    ]
    return json.dumps(
        {"nodes": [*nodes, *more], "edges": [{"source": "start", "target": "fn"}, *edges]}, ensure_ascii=False
    )


async def sent(agent, run):
    steps = (await agent.trace(run.id))["steps"]
    return [(step["port"], step["output"]) for step in steps if step["node"] == "fn" and step["port"]]


@pytest.fixture
def script(project):
    return lambda code, **settings: project.open(flow_of(code, **settings))
