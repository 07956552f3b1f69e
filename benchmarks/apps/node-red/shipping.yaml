- {id: shipping, type: http in, method: post, url: /webhook/shipping, wires: [[respond, toCharge]]}
- id: toCharge
  type: function
  func: |
    const order = msg.payload.order;
    return { order, url: `${env.get("MOCK_URL")}/act/charge/${order}?held=1` };
  wires: [[charge]]
- {id: charge, type: http request, method: POST, ret: obj, wires: [[pack]]}
- {id: pack, type: delay, pauseType: delay, timeout: "3", timeoutUnits: seconds, wires: [[toShip]]}
- id: toShip
  type: function
  func: |
    return { url: `${env.get("MOCK_URL")}/act/ship/${msg.order}` };
  wires: [[ship]]
- {id: ship, type: http request, method: POST, ret: obj, wires: [[]]}
