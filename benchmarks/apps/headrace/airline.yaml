nodes:
  - {type: webhookTrigger, name: hook, path: airline}
  - {type: aiAgent, name: agent, prompt: "{{hook.body.message}}"}
  - {type: simpleMemory, name: history, sessionId: "{{hook.body.user}}"}
edges:
  - {source: hook, target: agent}
  - {source: history, target: agent, type: memory}
