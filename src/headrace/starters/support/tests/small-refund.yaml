name: A small refund is paid once the customer agrees
trigger: chat
stubs: {lookupOrder: real, refundOrder: real}
steps:
  - send: Where is my order?
    expect: {path: [chat, route, order], modelCalls: 0}

  - send: "1001"
    expect: {contains: delivered, memory: {orderId: A-1001}, modelCalls: 0}

  - send: It is broken. I want my money back.
    model: [{route: refund}]
    expect: {status: confirmation, calls: []}

  - send: "Yes"
    expect:
      calls: [{call: refundOrder, arguments: {orderId: A-1001, amount: 40}}]
      contains: is refunded
