nodes:
  - {type: webhookTrigger, name: totals}
  - type: webhookResponse
    name: reply
    body: {total: "{{totals.body.lines.reduce((sum, line) => sum + line.quantity, 0)}}"}
edges:
  - {source: totals, target: reply}
