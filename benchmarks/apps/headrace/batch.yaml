nodes:
  - {type: webhookTrigger, name: batch}
  - {type: forEach, name: each, items: "{{input.items}}"}
  - {type: set, name: note, values: {number: "{{input}}"}}
  - {type: webhookResponse, name: reply, body: {count: "{{input.results.length}}"}}
edges:
  - {source: batch, target: each}
  - {source: each, target: note, port: item}
  - {source: each, target: reply, port: done}
