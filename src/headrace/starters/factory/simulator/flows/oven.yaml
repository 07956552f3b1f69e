name: Simulated oven
description: A project of its own, which `headrace simulate` runs on the same brokers as the one above it.

nodes:
  - {type: mqttIn, name: command, topic: oven/heater/power}
  - {type: function, name: setPower, code: "flow.set('power', Math.min(Math.max(Number(msg.payload) || 0, 0), 100))"}

  - {type: scheduleTrigger, name: second, every: 1s}
  - type: function
    name: oven
    outputs: 2
    code: |
      const seconds = (context.get('seconds') ?? 0) + 1
      const power = flow.get('power') ?? 0
      const door = seconds % 180 > 150 ? 'open' : 'shut'
      const before = context.get('temperature') ?? 150
      const temperature = before + (3.6 * power - (door === 'open' ? 1.3 : 1) * (before - 20)) / 60
      context.set('seconds', seconds)
      context.set('temperature', temperature)

      const readings = Object.entries({ temperature: Math.round(temperature), door })
      return [
        readings.map(([name, payload]) => ({ topic: `oven/sensors/${name}`, payload })),
        seconds % 5 ? null : { payload: `${Math.round(temperature)} °C, power ${power} %, door ${door}` },
      ]
  - {type: mqttOut, name: sensors, allow: [oven/sensors/+], qos: 0, expiry: 1s}
  - {type: debug, name: display, value: "{{input.payload}}"}

edges:
  - {source: command, target: setPower}
  - {source: second, target: oven}
  - {source: oven, target: sensors}
  - {source: oven, port: "2", target: display}
