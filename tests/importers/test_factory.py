import json

from tests.importers.conftest import node, told
from tests.processes import until


def broker(mosquitto, **settings):
    return {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": mosquitto.port, **settings}


async def subscribed(mosquitto, client, holds, topic, payload):
    """Publish until it has had its effect, since the flow subscribes in its own time."""
    await until(lambda: holds() or not client.send(topic, payload))


async def test_a_flow_without_tab_or_broker_runs_up_to_its_loose_wire(project, imported, mosquitto):
    project.settings(mosquitto.settings)
    bundle = imported(
        [
            node("oven", "mqtt in", "states", topic="plant/oven"),
            node("states", "factory-agent-states", "some-agent", systemPrompt="Bake.", initialDelay="1"),
            node(
                "again",
                "function",
                "states",
                repeat="0.2",
                func="flow.set('agentstate', 'recieved');\nreturn msg;",
            ),
        ]
    )
    assert (bundle.report.ready, bundle.report.nodes) == (3, 4)
    assert '"some-agent", which is not in the file' in told(bundle, "placeholder")
    agent, cycles = await project.open(), []
    agent.engine.observers.append(
        lambda run, result: result.trigger == "states" and cycles.append((run, result))
    )
    await subscribed(mosquitto, await mosquitto.client(), lambda: len(cycles) >= 2, "plant/oven", 180.5)
    run, result = cycles[0]
    assert (run.with_log().input["sysPrompt"], run.input["state"]) == ("Bake.", {"plant/oven": 180.5})
    assert (result.status, result.error["code"], result.error["node"]) == (
        "failed",
        "placeholder",
        "someAgent",
    )


async def test_a_payload_in_another_encoding_arrives_and_null_clears_a_retained_value(
    project, imported, mosquitto
):
    imported(
        [
            broker(mosquitto, protocolVersion="4"),
            node("in", "mqtt in", "echo", topic="in", datatype="utf8", broker="broker"),
            node(
                "echo",
                "function",
                "out",
                func='return {payload: msg.payload === "clear" ? null : msg.payload};',
            ),
            node("out", "mqtt out", topic="out", retain="true", broker="broker"),
        ]
    )
    seen = await mosquitto.client("out")
    assert (await (await project.open()).brokers())[0]["version"] == "5"
    for payload in (b"21\xb0C", "clear"):
        await mosquitto.publish("in", payload)
    await until(lambda: len(seen.messages) == 2)
    assert [each.payload.decode() for each in seen.messages] == ["21\ufffdC", ""]


async def test_two_agents_talk_over_the_broker(project, imported, mosquitto, mock):
    project.write(
        "headrace.yaml",
        f"""
        providers:
          deepseek: {{kind: openai-compatible, baseUrl: "{mock.url}/v1"}}
          gemini: {{baseUrl: "{mock.url}", apiKey: not-a-real-key}}
        """,
    )
    command = "const {topic, text} = JSON.parse(msg.result);\nreturn {topic, payload: text};"
    actions = [{"name": "heat", "description": "Warm it", "parameters": [{"name": "to", "type": "number"}]}]
    nodes = [
        broker(mosquitto),
        node("command", "function", "out", func=command),
        node("out", "mqtt out", broker="broker"),
    ]
    for name, model in (("planner", "deepseek"), ("worker", "gemini")):
        nodes += [
            node(
                f"{name}In",
                "mqtt in",
                f"{name}States",
                topic=name,
                qos="1",
                datatype="auto-detect",
                broker="broker",
            ),
            node(
                f"{name}States",
                "factory-agent-states",
                name,
                systemPrompt=f"You are the {name}.",
                initialDelay=1,
            ),
            node(name, f"factory-agent-{model}", "command", model=f"{model}-test"),
        ]
    assert imported([*nodes, node("list", "actions", agentNode="worker", actions=actions)]).report.share == 1
    mock.answer = lambda request: json.dumps(
        {"topic": "worker", "text": "warm up"}
        if "planner" in request.system
        else {"topic": "user", "text": "warm"}
    )
    await project.open()
    client = await mosquitto.client("user")
    await subscribed(mosquitto, client, lambda: mock.requests, "planner", "it is cold")
    await until(lambda: client.messages)
    assert client.messages[0].payload == b"warm"
    asked = {request.system: str(request.messages) for request in mock.requests}
    assert "it is cold" in asked["You are the planner."]
    assert "Warm it" not in asked["You are the planner."]
    assert "warm up" in asked["You are the worker."]
    assert "Warm it" in asked["You are the worker."]


async def test_a_message_may_ask_to_be_retained(project, imported, mosquitto):
    imported(
        [
            broker(mosquitto),
            node("go", "inject", "both"),
            node(
                "both",
                "function",
                "out",
                func='return [[{topic: "a", payload: 1}, {topic: "b", payload: 2, retain: true}]]',
            ),
            node("out", "mqtt out", broker="broker", retain=""),
        ]
    )
    assert (await (await project.open()).invoke("go")).status == "completed"
    client = await mosquitto.client("a", "b")
    await until(lambda: client.messages)
    assert [message.topic for message in client.messages] == ["b"]
