if (msg.schema) {
  const errors = await schemaErrors(msg.schema, isText ? JSON.parse(value) : value);
  const told = errors.map(({path, message}) => `${path}: ${message}`).join(", ");
  if (errors.length) return node.error(`JSON Schema error: ${told}`, {...msg, schemaError: errors});
  delete msg.schema;
}
