nodes:
  - {type: webhookTrigger, name: fill}
  - type: function
    name: filling
    code: |
      const table = {};
      for (let n = 0; n < msg.body.rows; n++) {
        table[`row${n}`] = { count: 0, note: "x".repeat(1000) };
        if (msg.body.isSpread) flow.set(`row${n}`, table[`row${n}`]);
      }
      if (!msg.body.isSpread) flow.set("table", table);
      return { count: msg.body.rows };
  - {type: webhookTrigger, name: read}
  - type: function
    name: reading
    code: |
      const row = msg.body.isSpread ? flow.get(msg.body.row) : flow.get("table")[msg.body.row];
      return { count: row.count };
  - {type: webhookTrigger, name: change}
  - type: function
    name: changing
    code: |
      const name = msg.body.isSpread ? msg.body.row : "table";
      const value = flow.get(name);
      const count = ++(msg.body.isSpread ? value : value[msg.body.row]).count;
      flow.set(name, value);
      return { count };
  - {type: webhookResponse, name: reply, body: {count: "{{input.count}}"}}
edges:
  - {source: fill, target: filling}
  - {source: filling, target: reply}
  - {source: read, target: reading}
  - {source: reading, target: reply}
  - {source: change, target: changing}
  - {source: changing, target: reply}
