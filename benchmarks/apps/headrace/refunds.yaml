nodes:
  - {type: webhookTrigger, name: refunds}
  - {type: promptNode, name: ask, prompt: Ask for the order's number., humanInTheLoop: true, canStayOnNode: true}
  - {type: tool, name: refund, toolName: refund}
  - {type: promptNode, name: confirm, prompt: Confirm the refund.}
edges:
  - {source: refunds, target: ask}
  - {source: ask, target: refund, prompt: The user has given an order's number.}
  - {source: refund, target: confirm}
