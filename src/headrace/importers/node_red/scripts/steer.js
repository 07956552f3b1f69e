// The rate limit takes a message, an order to flush and an order to reset one at a time.
const {flush, reset, ...rest} = msg;
if (Object.keys(rest).length && ("flush" in msg || !("reset" in msg))) node.send(rest);
if ("flush" in msg) node.send({flush: typeof flush === "number" ? flush : true});
if ("reset" in msg) node.send({reset: true});
