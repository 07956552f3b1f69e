name: A large refund waits for staff
trigger: chat
stubs: {lookupOrder: real, refundOrder: real}
steps:
  - send: A-1002
    expect: {contains: shipped}

  - send: Refund this order
  - send: "Yes"
    expect: {contains: our staff, calls: []}

  # The conversation goes on meanwhile.
  - send: And A-1001?
    expect: {contains: delivered}

  - approve: true
    expect:
      calls: [{call: refundOrder, arguments: {amount: 250}}]
      contains: "Order A-1002 is refunded: $250.00"

  - send: Refund this order
    expect: {contains: for order A-1001}
