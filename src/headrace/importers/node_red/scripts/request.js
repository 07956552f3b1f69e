if (hasBody && msg.payload !== undefined) {
  const isValue = ["object", "boolean"].includes(typeof msg.payload) && !Buffer.isBuffer(msg.payload);
  const isText = !isValue && !Buffer.isBuffer(msg.payload);
  headers["content-type"] ??= isValue ? "application/json" : isText ? "text/plain" : "application/octet-stream";
  request.body = isValue ? msg.payload : RED.util.ensureBuffer(msg.payload);
}
