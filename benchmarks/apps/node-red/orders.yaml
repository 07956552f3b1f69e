# The answer is built from plain rules, which cost Node-RED less than a JSONata expression or a function.
- {id: orders, type: http in, method: post, url: /webhook/orders, wires: [[note]]}
- id: note
  type: change
  rules: [{t: set, p: answer.order, pt: msg, to: payload.order, tot: msg}]
  wires: [[branch]]
- id: branch
  type: switch
  property: payload.amount
  propertyType: msg
  rules: [{t: gt, v: "100", vt: num}, {t: else}]
  checkall: "false"
  outputs: 2
  wires: [[review], [direct]]
- id: review
  type: change
  rules:
    - {t: set, p: payload, pt: msg, to: answer, tot: msg}
    - {t: set, p: payload.lane, pt: msg, to: review, tot: str}
  wires: [[respond]]
- id: direct
  type: change
  rules:
    - {t: set, p: payload, pt: msg, to: answer, tot: msg}
    - {t: set, p: payload.lane, pt: msg, to: direct, tot: str}
  wires: [[respond]]
