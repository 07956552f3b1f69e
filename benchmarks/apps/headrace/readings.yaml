nodes:
  - {type: mqttIn, name: readings, topic: plant/#}
  - {type: agentStates, name: latest, initialDelay: 0, every: 1s, keep: true}
  - {type: mqttOut, name: report, topic: out/state, qos: 0, payload: "{{input.state}}"}
  - {type: mqttIn, name: mark, topic: mark, datatype: bytes}
  - {type: mqttOut, name: echo, topic: out/mark, qos: 0}
edges:
  - {source: readings, target: latest}
  - {source: latest, target: report}
  - {source: mark, target: echo}
