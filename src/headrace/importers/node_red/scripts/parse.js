try {
  msg.payload = msg.statusCode === 204 ? {} : JSON.parse(msg.payload);
} catch {
  node.warn("The reply is not JSON.");
}
