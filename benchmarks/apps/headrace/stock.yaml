nodes:
  - {type: webhookTrigger, name: stock, responseMode: immediate}
  - {type: httpRequest, name: look, url: "${env.MOCK_URL}/act/stock?held=1"}
edges:
  - {source: stock, target: look}
