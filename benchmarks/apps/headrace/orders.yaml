nodes:
  - {type: webhookTrigger, name: orders}
  - {type: set, name: note, values: {order: "{{orders.body.order}}"}}
  - {type: webhookResponse, name: review, body: {order: "{{input.order}}", lane: review}}
  - {type: webhookResponse, name: direct, body: {order: "{{input.order}}", lane: direct}}
edges:
  - {source: orders, target: note}
  - {source: note, target: review, condition: input.body.amount > 100}
  - {source: note, target: direct, condition: else}
