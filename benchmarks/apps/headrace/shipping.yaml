nodes:
  - {type: webhookTrigger, name: shipping, responseMode: immediate}
  - {type: httpRequest, name: charge, method: POST, url: "${env.MOCK_URL}/act/charge/{{shipping.body.order}}?held=1"}
  - {type: delay, name: pack, duration: 3s}
  - {type: httpRequest, name: ship, method: POST, url: "${env.MOCK_URL}/act/ship/{{shipping.body.order}}"}
edges:
  - {source: shipping, target: charge}
  - {source: charge, target: pack}
  - {source: pack, target: ship}
