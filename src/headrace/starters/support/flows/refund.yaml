name: Refund
nodes:
  - type: trigger
    name: refund-request

  - {type: say, name: which-order, text: "Which order is it? Its number has the form A-1234."}

  # The arguments come from memory, so the model can change neither the order nor the amount.
  - type: tool
    name: pay
    toolName: refundOrder
    parameters:
      orderId: "{memory.orderId}"
      amount: "{memory.orderTotal}"
    confirm: Shall I refund ${memory.orderTotal} for order {memory.orderId}?

  - type: say
    name: refunded
    text: "Order {memory.orderId} is refunded: ${{pay.amount.toFixed(2)}}, with the reference {{pay.reference}}."

  - type: say
    name: decline
    text: I am sorry, our staff could not approve this refund.

  - type: say
    name: refunded-already
    text: Order {memory.orderId} has been refunded already.

edges:
  - {source: refund-request, target: pay, condition: memory.orderId}
  - {source: refund-request, target: which-order, condition: else}
  - {source: pay, target: refunded}
  - {source: pay, target: decline, port: rejected}
  - {source: pay, target: decline, port: expired}
  - {source: pay, target: refunded-already, port: error, condition: "input.error.code === 'already_done'"}
