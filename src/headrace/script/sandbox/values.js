// Values are passed between a script and its flow as JSON, in which bytes and big integers are tagged
// objects.
"use strict";

const __values = (() => {
  const { parse, stringify } = JSON;
  let isEncodingForPython = false;

  // A `toJSON` on these types is much faster than a replacer, which would be called for every value.
  const writesAs = (Type, toJSON) =>
    Object.defineProperty(Type.prototype, "toJSON", { value: toJSON, writable: true, configurable: true });
  writesAs(Uint8Array, function () {
    if (isEncodingForPython) return { [__BYTES]: this.toBase64() };
    return Buffer.isBuffer(this) ? { type: "Buffer", data: [...this] } : this;
  });
  writesAs(BigInt, function () {
    return isEncodingForPython ? { [__INTEGER]: String(this) } : JSON.rawJSON(String(this));
  });
  writesAs(Error, function () {
    return isEncodingForPython ? { name: this.name, message: this.message, ...this } : this;
  });

  const keepDigits = (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  JSON.parse = (text, reviver) => parse(text, reviver ?? (/\d{16}/.test(text) ? keepDigits : undefined));

  // Variables also preserve the types that only JavaScript has.
  const EXACT = 2 ** 53;
  const REVIVE = {
    __proto__: null,
    Date: (time) => new Date(time),
    Map: (entries) => new Map(entries),
    Set: (items) => new Set(items),
    Number,
  };
  function preserve(key, value) {
    switch (typeof value) {
      case "string":
        return typeof this[key] === "object" && this[key] instanceof Date ? { $js: "Date", value } : value;
      case "number":
        if (value < EXACT && value > -EXACT) return value;
        // Written out in digits, it would come back as a BigInt.
        return Number.isFinite(value) ? JSON.rawJSON(value.toExponential()) : { $js: "Number", value: String(value) };
      case "function":
        throw new TypeError("A variable is stored on disk, so it cannot hold a function");
    }
    if (value instanceof Map) return { $js: "Map", value: [...value] };
    return value instanceof Set ? { $js: "Set", value: [...value] } : value;
  }
  const revive = (key, value) => {
    const plain = __revive(key, value);
    return plain instanceof Uint8Array ? Buffer.from(plain.buffer) : plain;
  };
  const restore = (key, value) => (value?.$js in REVIVE ? REVIVE[value.$js](value.value) : revive(key, value));

  const HALF_A_CHARACTER = /\\(?:ud[89a-f]..|.)/g;
  const encode = (value, replacer) => {
    isEncodingForPython = true;
    try {
      const json = stringify(value, replacer);
      return json?.includes("\\ud") ? json.replace(HALF_A_CHARACTER, (code) => (code[2] ? "\ufffd" : code)) : json;
    } finally {
      isEncodingForPython = false;
    }
  };
  // JSON writes NaN as null, which a later comparison would take for 0. Only a message with a null needs the replacer.
  const keepNumbers = (_, value) =>
    typeof value === "number" && !Number.isFinite(value) ? { [__NUMBER]: String(value) } : value;
  const encodeMessage = (value) => {
    const json = encode(value);
    return json.includes("null") ? encode(value, keepNumbers) : json;
  };
  const decode = (json) => json && parse(json, json.includes(__TAG) ? revive : undefined);

  return {
    parse,
    encode,
    encodeMessage,
    decode,
    preserve: (value) => encode(value, preserve),
    restore: (json) => (json?.includes('"$js"') ? parse(json, restore) : decode(json)),
  };
})();
