name: Support
description: Answers from the help pages, finds an order, refunds it, and hands over to a person.
nodes:
  - {type: chatTrigger, name: chat}
  - {type: webhookTrigger, name: customer-request, path: support}

  # Every message comes here, and leaves by one of the edges below.
  - {type: junction, name: route}

  - type: say
    name: greeting
    text: Hello! Ask me about returns or delivery, or give me your order number.
    choices: ["Where is my order?", Talk to a person]

  - type: promptNode
    name: question
    prompt: Answer the customer's last message with what the help pages say.

  - {type: searchKnowledge, name: help-pages, collection: help, limit: 2}

  - {type: say, name: order, text: "What is your order number? It has the form A-1234."}

  - type: tool
    name: look-up
    toolName: lookupOrder
    parameters: {orderId: '{{input.message.match(/\bA-?\d{4}\b|^\d{4}$/i)[0]}}'}

  - type: say
    name: found
    text: Order {memory.orderId} has been {memory.orderStatus}. Its total is ${memory.orderTotal}.
    choices: [Refund this order, Talk to a person]

  - {type: say, name: not-found, text: I cannot find that order. Please check the number.}

  - {type: jumpToNode, name: refund, targetNodeId: refund-request}

  - {type: say, name: person, text: I can pass you to our staff., choices: [Talk to a person]}

  - {type: handover, name: staff, expires: 30m}

  - {type: say, name: no-staff, text: I am sorry. Our staff can be reached only in the chat.}

  - {type: say, name: goodbye, text: Goodbye! Write again if you need anything else.}

edges:
  - {source: chat, target: route}
  - {source: customer-request, target: route}

  # Buttons and patterns come first.
  - {source: route, target: staff, condition: "input.message === 'Talk to a person'"}
  - {source: route, target: refund, condition: "input.message === 'Refund this order'"}
  - {source: route, target: look-up, condition: '/\bA-?\d{4}\b|^\d{4}$/i.test(input.message)'}

  # Then a message that is clearly like an edge's examples takes that edge. The model decides the rest.
  - source: route
    target: question
    prompt: The customer asks about returns, delivery, payment or the warranty.
    examples:
      - What is your return policy?
      - How long do I have to return an item?
      - Can I send something back if I change my mind?
      - Can I return clothes that do not fit?
      - Who pays for return shipping?
      - How long does a refund take?
      - How much is delivery?
      - Do you ship abroad?
      - Is there a warranty?
  - source: route
    target: order
    prompt: The customer needs help with an order, and has not given its number.
    examples: ["Where is my order?", "Has my parcel been sent?", My package has not arrived, I have a problem with my purchase]
  - source: route
    target: refund  # This leads to an action, so the model decides even when the match is clear.
    prompt: The customer asks for a refund.
    examples: [I want a refund, Give me my money back, "It arrived broken, please refund it", "Can you reimburse me?"]
  - source: route
    target: person
    prompt: The customer asks for a person.
    examples: ["Can I speak to a human?", I want a real person, Connect me with an agent, Get me someone from your staff]
  - source: route
    target: greeting
    prompt: The customer only says hello, or asks what you do.
    examples: [Hello, Hi there, Good morning, "What can you help me with?"]
  - {source: route, target: goodbye, prompt: The customer needs nothing more., examples: [Thank you, Bye, That is all]}
  - {source: route, target: question, condition: else}

  - {source: help-pages, target: question, type: knowledge}
  - {source: look-up, target: found}
  - {source: look-up, target: not-found, port: error}
  - {source: staff, target: no-staff, port: error}
