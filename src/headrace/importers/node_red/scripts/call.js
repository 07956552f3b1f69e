// The message leaves by that output, and a return link brings it back here.
if (msg._linkSource?.at(-1)?.isBack) {
  clearTimeout(msg._linkSource.pop().timer);
  if (!msg._linkSource.length) delete msg._linkSource;
  return msg;
}
if (!output) throw new Error(`There is no link named "${msg.target}"`);
const timer = setTimeout(() => node.error("timeout", msg), seconds * 1000), outputs = [];
outputs[output] = {...msg, _linkSource: [...(msg._linkSource ?? []), {node: me, timer}]};
return outputs;
