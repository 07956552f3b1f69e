name: The agent answers each message
steps:
  - send: {user_id: user123, message: My name is Alex}
    model: ["Nice to meet you, Alex!"]
    expect: {status: completed, path: [webhookTrigger, agent, reply]}

  - send: {user_id: user123, message: "What is my name?"}
    model: [Your name is Alex.]
    expect: {contains: Alex}
