# Anonymous senders have a budget by default. This one is kept in the same way, and is never reached.
budget: [{modelCalls: 1000000, per: 1h, each: customer}, {modelCalls: 1000000, per: 1h}]
nodes:
  - {type: chatTrigger, name: chat}
  - {type: aiAgent, name: agent, systemPrompt: Be brief., prompt: "{{chat.message}}"}
  - {type: simpleMemory, name: history, memoryType: window, windowSize: 10}
edges:
  - {source: chat, target: agent}
  - {source: history, target: agent, type: memory}
