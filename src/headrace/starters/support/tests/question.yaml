name: A question is answered from the help pages
trigger: chat
steps:
  - send: How many days do I have to return something?
    model: ["You have 30 days [returns.md]."]
    expect: {cites: returns.md, modelCalls: 1}
