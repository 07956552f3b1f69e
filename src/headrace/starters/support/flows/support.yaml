name: Support
description: A conversation that finds an order and refunds it, with staff approval above 100.
nodes:
  - type: webhookTrigger
    name: customer-request
    path: support

  # Asks, waits for the answer, and stays here until the edge's condition holds.
  - type: promptNode
    name: ask-for-order
    displayName: Ask for the order number
    prompt: Ask the customer for their order number, which looks like A-1001.
    humanInTheLoop: true
    canStayOnNode: true

  - type: tool
    name: look-up
    toolName: lookupOrder

  - type: say
    name: not-found
    text: I cannot find that order.

  - type: junction
    name: by-tier

  - type: say
    name: greet-premium
    text: Thank you for being a premium customer.

  - type: promptNode
    name: help
    displayName: Help with the order
    prompt: >-
      Order {memory.orderId} is {memory.orderStatus}, and its total is {memory.orderTotal}.
      Help the customer with it.
    humanInTheLoop: true
    canStayOnNode: true

  - type: jumpToNode
    name: to-refund
    targetNodeId: refund-request

  - type: say
    name: goodbye
    text: Glad to have helped. Goodbye!

edges:
  - {source: customer-request, target: ask-for-order}
  - {source: ask-for-order, target: look-up, type: promptCondition, prompt: The customer has given an order number.}
  - {source: look-up, target: by-tier}
  - {source: look-up, target: not-found, port: error}
  - {source: not-found, target: ask-for-order}
  - {source: by-tier, target: greet-premium, type: logicalCondition, condition: "memory.customerTier === 'premium'"}
  - {source: by-tier, target: help, type: logicalCondition, condition: else}
  - {source: greet-premium, target: help}
  - {source: help, target: to-refund, type: promptCondition, prompt: The customer asks for a refund.}
  - {source: help, target: goodbye, type: promptCondition, prompt: The customer needs nothing more.}
