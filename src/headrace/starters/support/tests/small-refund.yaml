name: A small refund is paid at once
stubs: {lookupOrder: real, refundOrder: real}
steps:
  - send: {message: Hello}
    model: [What is your order number?]
    expect: {status: waiting, path: [customer-request, ask-for-order]}

  - send: {message: Let me look}
    model: [Take your time.]
    expect: {path: [customer-request, ask-for-order], modelCalls: 1}

  - send: {message: It is A-1001}
    model:
      - {route: look-up, arguments: {orderId: A-1001}}
      - It was delivered. How can I help?
    expect:
      path: [customer-request, look-up, by-tier, help]
      memory: {orderId: A-1001, customerTier: standard}
      modelCalls: 2

  - send: {message: It is broken. I want my money back.}
    model: [{route: to-refund}]
    expect:
      status: completed
      calls: [{call: refundOrder, arguments: {orderId: A-1001, amount: 40}}]
      contains: is refunded
