name: Chat
description: An agent behind a webhook that remembers each user.
nodes:
  - type: webhookTrigger
    name: webhookTrigger
    path: chat

  - type: aiAgent
    name: agent
    systemPrompt: You are a helpful assistant.
    prompt: "{{webhookTrigger.body.message}}"

  # Each user_id has a history of its own. Past this many characters, the older half is no longer sent.
  - type: simpleMemory
    name: history
    sessionId: "{{webhookTrigger.body.user_id}}"
    maxHistoryLength: 24000

  - type: webhookResponse
    name: reply
    body:
      response: "{{agent.response}}"

edges:
  - {source: webhookTrigger, target: agent}
  - {source: history, target: agent, type: memory}
  - {source: agent, target: reply}
