// Wait until the whole sequence has come.
const id = Buffer.from(String(msg.parts.id)).toString("hex"), size = (context.get(`size${id}`) ?? 0) + 1;
const count = msg.parts.count ?? context.get(`count${id}`), names = [`size${id}`, `count${id}`];
context.set([...names, `${id}x${size}`], [size, count, msg]);
if (size !== count) return;
const held = Array.from({length: size}, (_, at) => `${id}x${at + 1}`);
const sequence = context.get(held).map((each) => ({...each, parts: {...each.parts, count}}));
for (const name of [...names, ...held]) context.set(name, undefined);
