// What leaves by each output is a sequence of its own.
const routes = [];
for (const each of sequence) routes.push(await route(each));
return Array.from({length: node.outputCount}, (_, output) => {
  const taken = routes.map((outputs) => outputs[output]).filter(Boolean), id = RED.util.generateId();
  return taken.map((each, index) => ({...each, parts: {...each.parts, id, index, count: taken.length}}));
});
