// The rate limit needs a message, a flush and a reset as separate inputs.
const {flush, reset, ...rest} = msg;
if (Object.keys(rest).length && ("flush" in msg || !("reset" in msg))) node.send(rest);
if ("flush" in msg) node.send({flush: typeof flush === "number" ? flush : true});
if ("reset" in msg) node.send({reset: true});
