nodes:
  - {type: webhookTrigger, name: waiting}
  - {type: set, name: count, memory: {turns: "{{(memory.turns ?? 0) + 1}}"}}
  - {type: say, name: answer, text: "Turn {{memory.turns}}", humanInTheLoop: true}
edges:
  - {source: waiting, target: count}
  - {source: count, target: answer}
  - {source: answer, target: count}
