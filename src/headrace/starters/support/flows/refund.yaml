name: Refund
nodes:
  - type: trigger
    name: refund-request

  # The arguments come from memory, so the model can change neither the order nor the amount.
  - type: tool
    name: pay
    toolName: refundOrder
    parameters:
      orderId: "{memory.orderId}"
      amount: "{memory.orderTotal}"

  - type: say
    name: confirm
    text: "Order {memory.orderId} is refunded: {{pay.amount}}, with the reference {{pay.reference}}."

  - type: say
    name: decline
    text: I am sorry, our staff could not approve this refund.

  - type: say
    name: refunded-already
    text: Order {memory.orderId} has been refunded already.

edges:
  - {source: refund-request, target: pay}
  - {source: pay, target: confirm}
  - {source: pay, target: decline, port: rejected}
  - {source: pay, target: decline, port: expired}
  - {source: pay, target: refunded-already, port: error, condition: "input.error.code === 'already_done'"}
