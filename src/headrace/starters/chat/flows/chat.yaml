name: Chat
description: An agent that remembers each user, behind a webhook and a chat page.
nodes:
  - type: webhookTrigger
    name: webhookTrigger
    path: chat

  # It listens to the channels in headrace.yaml, and sends the agent's answer back there.
  - type: chatTrigger
    name: chat

  - type: aiAgent
    name: agent
    systemPrompt: You are a helpful assistant.
    prompt: "{{input.message}}"

  # Each user_id or visitor has a history. Past this many characters, the older half is no longer sent.
  - type: simpleMemory
    name: history
    sessionId: "{{input.user_id ?? customer.id}}"
    maxHistoryLength: 24000

  - type: webhookResponse
    name: reply
    body:
      response: "{{agent.response}}"

edges:
  - {source: webhookTrigger, target: agent}
  - {source: chat, target: agent}
  - {source: history, target: agent, type: memory}
  - {source: agent, target: reply}
