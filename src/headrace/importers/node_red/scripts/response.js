const {payload = ""} = msg;
const type = ["object", "boolean"].includes(typeof payload) ? "application/json" : "text/html";
headers["content-type"] ??= Buffer.isBuffer(payload) ? "application/octet-stream" : `${type}; charset=utf-8`;
return {statusCode: parseInt(msg.statusCode) || 200, headers, body: RED.util.ensureBuffer(payload)};
