- {id: chat, type: http in, method: post, url: /webhook/chat, wires: [[recall]]}
- id: recall
  type: function
  func: |
    msg.user = msg.payload.user_id;
    msg.question = { role: "user", content: msg.payload.message };
    msg.url = `${env.get("MOCK_URL")}/v1/chat/completions`;
    msg.payload = { model: env.get("MODEL"), messages: [...(flow.get(msg.user) ?? []), msg.question] };
    return msg;
  wires: [[model]]
- {id: model, type: http request, method: POST, ret: obj, wires: [[remember]]}
- id: remember
  type: function
  func: |
    const reply = msg.payload.choices[0].message;
    flow.set(msg.user, [...(flow.get(msg.user) ?? []), msg.question, reply]);
    return { res: msg.res, payload: { answer: reply.content } };
  wires: [[respond]]
