const call = msg._linkSource?.at(-1);
if (!call) return node.warn("No link call waits for this message.");
call.isBack = true;
return callers.map((caller) => (caller === call.node ? msg : null));
