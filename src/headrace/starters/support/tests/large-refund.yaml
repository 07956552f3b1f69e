name: A large refund waits for staff
stubs: {lookupOrder: real, refundOrder: real}
steps:
  - send: {message: Hello}
    model: [What is your order number?]

  - send: {message: A-1002}
    model:
      - {route: look-up, arguments: {orderId: A-1002}}
      - It is on its way. How can I help?
    expect: {contains: premium customer}

  - send: {message: Please refund it.}
    model: [{route: to-refund}]
    expect: {status: approval, calls: []}

  - approve: true
    expect:
      status: completed
      calls: [{call: refundOrder, arguments: {amount: 250}}]
