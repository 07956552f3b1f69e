name: Oven control
description: Holds an oven at 200 °C. The model proposes the heater's power, and a guard has the last word.
budget: {modelCalls: 1000, per: 1d}   # At one call in 10 s, this lasts nearly three hours.

nodes:
  - {type: mqttIn, name: sensors, topic: oven/sensors/#, qos: 0}

  - type: agentStates
    name: states
    initialDelay: 2s
    every: 10s
    maxAge: 30s
    require: {oven/sensors/temperature: 15s}
    systemPrompt: >-
      You control an oven, and must hold it at 200 °C. Choose the heater's power, from 0 to 100.
      About 50 holds 200 °C with the door shut, and about 65 with it open.
      Use more when the oven is too cold, and less when it is too hot.
      For example, at 200 °C answer {"power": 50}.
    environmentDescription: The temperature is in °C.

  - type: aiAgent
    name: operator
    temperature: 0
    timeout: 25s
    maxIterations: 2
    outputSchema:
      type: object
      properties: {power: {type: number}}
      required: [power]

  - type: guard
    name: limits
    value: "{{operator.data.power}}"
    min: 0
    max: 80
    maxChange: 25
    per: 5s
    initial: 0
    key: heater
    onViolation: clamp

  # It may drop to 0 at once. With the same key, `limits` knows that it did.
  - {type: guard, name: shutOff, value: 0, key: heater}

  - {type: mqttOut, name: heater, topic: oven/heater/power, expiry: 10s}

edges:
  - {source: sensors, target: states}
  - {source: states, target: operator}
  - {source: operator, target: limits}
  - {source: limits, target: heater}
  - {source: states, port: stale, target: shutOff}
  - {source: operator, port: error, target: shutOff}
  - {source: shutOff, target: heater}
