// Holds each message for that long. msg.reset drops those that wait, and msg.flush sends them now.
const held = context.get("held") ?? [];
context.set("held", held);
if (Object.keys(msg).join() !== "flush") {
  const timer = setTimeout(() => {
    context.set("held", context.get("held").filter((each) => each.timer !== timer));
    node.send(msg);
  }, seconds * 1000);
  held.push({timer, msg});
}
const count = "reset" in msg ? Infinity : typeof msg.flush === "number" ? msg.flush : "flush" in msg ? Infinity : 0;
for (const each of held.splice(0, count)) {
  clearTimeout(each.timer);
  if (!("reset" in msg)) node.send(each.msg);
}
