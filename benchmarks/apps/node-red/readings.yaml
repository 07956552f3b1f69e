- {id: broker, type: mqtt-broker, broker: 127.0.0.1, port: "${BROKER_PORT}", autoConnect: true, protocolVersion: "4"}
- {id: readings, type: mqtt in, broker: broker, topic: plant/#, qos: "1", datatype: auto-detect, wires: [[keep]]}
- id: keep
  type: change
  rules: [{t: set, p: "latest[msg.topic]", pt: flow, to: payload, tot: msg}]
  wires: [[]]
- {id: timer, type: inject, repeat: "1", props: [{p: payload}], payload: latest, payloadType: flow, wires: [[report]]}
- {id: report, type: mqtt out, broker: broker, topic: out/state, qos: "0", wires: []}
- {id: mark, type: mqtt in, broker: broker, topic: mark, qos: "1", datatype: buffer, wires: [[echo]]}
- {id: echo, type: mqtt out, broker: broker, topic: out/mark, qos: "0", wires: []}
