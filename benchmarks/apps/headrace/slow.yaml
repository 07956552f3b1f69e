nodes:
  - {type: webhookTrigger, name: script}
  - type: set
    name: spin
    values:
      seconds: >-
        {{ (seconds => { const end = Date.now() + 1000 * seconds; while (Date.now() < end); return seconds })(script.body.seconds) }}
  - {type: webhookTrigger, name: sleep}
  - {type: tool, name: sleeping, toolName: sleep, parameters: {seconds: "{{input.seconds}}"}}
  - {type: webhookTrigger, name: compute}
  - {type: tool, name: computing, toolName: compute, parameters: {seconds: "{{input.seconds}}"}}
  - {type: webhookResponse, name: reply, body: {seconds: "{{input.seconds}}"}}
  - {type: webhookTrigger, name: echo}
  - {type: webhookResponse, name: echoed, body: "{{echo.body}}"}
edges:
  - {source: script, target: spin}
  - {source: spin, target: reply}
  - {source: sleep, target: sleeping}
  - {source: sleeping, target: reply}
  - {source: compute, target: computing}
  - {source: computing, target: reply}
  - {source: echo, target: echoed}
