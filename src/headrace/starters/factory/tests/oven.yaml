name: The heater stays within its limits, whatever the model or the sensors do

steps:
  - mqtt: {topic: oven/sensors/temperature, payload: 150}
  - advance: 2s
    model: ['{"power": 500}']
    expect:
      calls: [{call: heater, arguments: {topic: oven/heater/power, payload: 25}}]

  - mqtt: {topic: oven/sensors/temperature, payload: 160}
  - advance: 10s
    model: ['{"power": 45}']
    expect:
      calls: [{call: heater, arguments: {payload: 45}}]

  # The sensor falls silent, so the model is not asked.
  - advance: 15s
    expect:
      modelCalls: 0
      calls: [{call: heater, arguments: {payload: 0}}]

  - mqtt: {topic: oven/sensors/temperature, payload: 140}
  - advance: 10s
    model: ['{"power": 60}']
    expect:
      calls: [{call: heater, arguments: {payload: 25}}]
