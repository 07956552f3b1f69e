name: A large refund waits for staff
trigger: chat
stubs: {lookupOrder: real, refundOrder: real}
steps:
  - send: A-1002
    expect: {contains: shipped}

  - send: Refund this order
  - send: "Yes"
    expect: {contains: our staff, calls: []}

  - approve: true
    expect:
      calls: [{call: refundOrder, arguments: {amount: 250}}]
      contains: is refunded
