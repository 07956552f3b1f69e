nodes:
  - {type: webhookTrigger, name: chat}
  - {type: aiAgent, name: agent, systemPrompt: Be brief., prompt: "{{chat.body.message}}"}
  - {type: simpleMemory, name: history, sessionId: "{{chat.body.user_id}}", memoryType: window, windowSize: 10}
  - {type: webhookResponse, name: reply, body: {answer: "{{agent.response}}"}}
edges:
  - {source: chat, target: agent}
  - {source: history, target: agent, type: memory}
  - {source: agent, target: reply}
