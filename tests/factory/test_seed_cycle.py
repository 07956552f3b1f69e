from tests.processes import until

FLOW = """
nodes:
  - {type: mqttIn, name: temperature, topic: factory/temperature}
  - {type: mqttIn, name: pressure, topic: factory/pressure, qos: 0}
  - {type: agentStates, name: states, systemPrompt: Optimize., environmentDescription: Two sensors., initialDelay: 0.5}
  - {type: mqttOut, name: out, topic: factory/snapshot, payload: "{{input}}"}
  - {type: scheduleTrigger, name: ask, every: 0.1}
edges:
  - {source: temperature, target: states}
  - {source: pressure, target: states}
  - {source: states, target: out}
"""


async def test_smoke(plant, mosquitto):
    seen = await mosquitto.client("factory/snapshot")
    ended = await plant(FLOW)
    await mosquitto.publish("factory/temperature", 20)
    await mosquitto.publish("factory/pressure", 2)
    await until(lambda: seen.messages, 5)
    print(seen.values, ended)
