"""The loop under abuse. For a long one: HEADRACE_SOAK_SECONDS=600 pytest tests/factory/test_soak.py"""

import asyncio
import json
import os
import random
import re
import time
from itertools import combinations, count

import pytest

from tests.factory.conftest import connected
from tests.mock_models import Call, Fail
from tests.processes import until

SECONDS = float(os.environ.get("HEADRACE_SOAK_SECONDS", 8))
MAX_AGE, PER, TRAVEL = 1, 1, 0.5
"""`TRAVEL` is how long a message may take from Headrace, through the broker, to this test."""
FLOW = f"""
nodes:
  - {{type: mqttIn, name: sensors, topic: oven/sensors/#}}
  - {{type: agentStates, name: states, initialDelay: 0.1, every: 0.1, maxAge: {MAX_AGE}, require: {{oven/sensors/#: 1}}}}
  - {{type: aiAgent, name: agent, maxIterations: 3, timeout: 2, outputSchema: {{type: object, required: [value]}}}}
  - {{type: guard, name: limits, value: "{{{{agent.data.value}}}}", min: 150, max: 250, maxChange: 10, per: {PER},
     initial: 200, onViolation: clamp}}
  - type: mqttOut
    name: setpoint
    topic: oven/setpoint
    payload: {{value: "{{{{input.value}}}}", run: "{{{{system.runId}}}}", measured: "{{{{states.state['oven/sensors/time']}}}}"}}
edges:
  - {{source: sensors, target: states}}
  - {{source: states, target: agent}}
  - {{source: agent, target: limits}}
  - {{source: limits, target: setpoint}}
  - {{source: setpoint, target: agent, type: tool}}
"""  # noqa: E501


def unreliable_model(dice):
    async def answer(request):
        assert re.search("oven/sensors/time", str(request.messages))
        value = dice.choice([dice.uniform(100, 300), dice.randint(190, 210), 1e9, -5, "hot", None, [200]])
        if dice.random() < 0.02:
            await asyncio.sleep(MAX_AGE + 0.2)
        calls = [Call("setpoint", {"value": each}) for each in (value, 0, 999)]
        answers = [json.dumps({"value": value})] * 5 + [
            calls,
            calls[0],
            "Turn it up!",
            '{"value": NaN}',
            Fail(400),
        ]
        return dice.choice(answers)

    return answer


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 120)
async def test_the_loop_stays_within_limits_fresh_and_alive(project, mosquitto, mock):
    dice = random.Random(4)
    mock.answer = unreliable_model(random.Random(5))
    project.settings(mosquitto.settings)
    project.flow(FLOW)
    oven = await mosquitto.client("oven/setpoint")
    oven.paho.on_message = lambda _client, _data, message: commands.append(
        (time.time(), json.loads(message.payload))
    )
    commands = []

    async def sense():
        while True:
            if oven.is_ready:
                oven.send("oven/sensors/time", time.time())
            await asyncio.sleep(0.03)

    await connected(server := await project.serve())
    sensing, end = asyncio.create_task(sense()), time.time() + SECONDS
    try:
        for round in count():
            before = len(commands)
            await until(lambda: len(commands) >= before + 3, 30)  # noqa: B023
            if round >= 3 and time.time() > end:
                break
            await asyncio.sleep(dice.uniform(0, 0.3))
            victim = mosquitto if round % 2 else server
            await (mosquitto.stop() if round % 4 == 1 else victim.kill())
            await asyncio.sleep(dice.choice([0, 0.2, MAX_AGE + 0.5]))
            await victim.start()
    finally:
        sensing.cancel()

    print(f"{round} crashes, {len(mock.requests)} model calls, {len(commands)} commands")
    for arrived, command in commands:
        assert 150 <= command["value"] <= 250
        assert arrived - command["measured"] < 1 + MAX_AGE + TRAVEL
    for (earlier, one), (later, other) in combinations(commands, 2):
        if later - earlier < PER - TRAVEL:
            assert abs(one["value"] - other["value"]) <= 10 + 1e-9
    assert "Traceback" not in server.log.read_text()
