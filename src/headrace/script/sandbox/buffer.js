// Node's Buffer, TextEncoder and TextDecoder, over Uint8Array.
"use strict";

(() => {
  const fromCodes = (codes) => {
    let text = "";
    for (let at = 0; at < codes.length; at += 8192) text += String.fromCharCode(...codes.subarray(at, at + 8192));
    return text;
  };
  const toCodes = (Type, text) => {
    const codes = new Type(text.length);
    for (let at = 0; at < text.length; at++) codes[at] = text.charCodeAt(at);
    return codes;
  };

  // One whole character, or as much of a broken one as becomes a single U+FFFD.
  const TAIL = "[\\x80-\\xbf]";
  const SEQUENCE = new RegExp(
    `[\\xc2-\\xdf]${TAIL}|(?:\\xe0[\\xa0-\\xbf]|\\xed[\\x80-\\x9f]|[\\xe1-\\xec\\xee\\xef]${TAIL})${TAIL}?` +
      `|(?:\\xf0[\\x90-\\xbf]|\\xf4[\\x80-\\x8f]|[\\xf1-\\xf3]${TAIL})${TAIL}{0,2}|[\\x80-\\xff]`,
    "g",
  );
  const readUtf8 = (latin1, instead) => {
    try {
      return decodeURIComponent(escape(latin1));
    } catch {
      return instead();
    }
  };
  const fromBase64 = (text) => {
    const digits = text.replace(/=.*|[^\w+/-]/gs, "").replaceAll("-", "+").replaceAll("_", "/");
    return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
  };

  const latin1 = { write: (text) => toCodes(Uint8Array, text), read: fromCodes };
  const utf16le = {
    write: (text) => new Uint8Array(toCodes(Uint16Array, text).buffer),
    read: (bytes) => fromCodes(new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1)),
  };
  const ENCODINGS = {
    __proto__: null,
    utf8: {
      write: (text) => latin1.write(unescape(encodeURIComponent(text.toWellFormed()))),
      read(bytes) {
        const text = fromCodes(bytes);
        return readUtf8(text, () => text.replace(SEQUENCE, (sequence) => readUtf8(sequence, () => "\ufffd")));
      },
    },
    hex: { write: (text) => Uint8Array.fromHex(/^(?:[\da-f]{2})*/i.exec(text)[0]), read: (bytes) => bytes.toHex() },
    base64: { write: fromBase64, read: (bytes) => bytes.toBase64() },
    base64url: { write: fromBase64, read: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
    ascii: { write: latin1.write, read: (bytes) => fromCodes(bytes.map((byte) => byte & 127)) },
    latin1,
    binary: latin1,
    utf16le,
    ucs2: utf16le,
  };
  const findEncoding = (name) => ENCODINGS[String(name).toLowerCase().replace("-", "")];
  const encoding = (name) => {
    const found = findEncoding(name || "utf8");
    if (!found) throw new TypeError(`Unknown encoding: ${name}`);
    return found;
  };
  const within = (name, value, least, most) => {
    if (value < least || value > most) {
      throw new RangeError(`The value of "${name}" must be from ${least} to ${most}, not ${value}`);
    }
  };
  const bytesOf = (value, name) => (typeof value === "number" ? Uint8Array.of(value) : Bytes.from(value, name));

  class Bytes extends Uint8Array {
    static from(value, second, length) {
      if (typeof value === "string") return new Bytes(encoding(second).write(value).buffer);
      if (value instanceof ArrayBuffer) return new Bytes(value, second, length);
      if (value?.type === "Buffer" && Array.isArray(value.data)) return new Bytes(value.data);
      if (value?.length === undefined) throw new TypeError(`A Buffer cannot be made from ${typeof value} ${value}`);
      return new Bytes(value);
    }
    static alloc = (size, fill, name) => (fill ? new Bytes(size).fill(fill, name) : new Bytes(size));
    static allocUnsafe = (size) => new Bytes(size);
    static isBuffer = (value) => value instanceof Bytes;
    static isEncoding = (name) => Boolean(findEncoding(name));
    static byteLength = (value, name) => (typeof value === "string" ? Bytes.from(value, name) : value).byteLength;
    static compare(a, b) {
      const differs = a.findIndex((byte, at) => byte !== b[at]);
      return Math.sign(differs < 0 || differs >= b.length ? a.length - b.length : a[differs] - b[differs]);
    }
    static concat(parts, length = parts.reduce((sum, part) => sum + part.length, 0)) {
      const whole = new Bytes(length);
      parts.reduce((at, part) => at + Bytes.prototype.copy.call(part, whole, at), 0);
      return whole;
    }

    toString(name, start, end) {
      return encoding(name).read(this.subarray(start, end));
    }
    slice(start, end) {
      return this.subarray(start, end);
    }
    equals(other) {
      return this.compare(other) === 0;
    }
    compare(other) {
      return Bytes.compare(this, other);
    }
    copy(target, at = 0, start = 0, end = this.length) {
      const part = this.subarray(start, end).subarray(0, Math.max(target.length - at, 0));
      if (part.length) target.set(part, at);
      return part.length;
    }
    write(text, ...rest) {
      const name = typeof rest.at(-1) === "string" ? rest.pop() : undefined;
      return Bytes.from(text, name).copy(this, rest[0], 0, rest[1]);
    }
    fill(value, ...rest) {
      const pattern = bytesOf(value, typeof rest.at(-1) === "string" ? rest.pop() : undefined);
      const part = this.subarray(...rest);
      for (let at = 0; at < part.length; at++) part[at] = pattern[at % pattern.length];
      return this;
    }
    indexOf(value, from, name) {
      if (typeof from === "string") return this.indexOf(value, 0, from);
      return fromCodes(this).indexOf(fromCodes(bytesOf(value, name)), from < 0 ? this.length + from : from);
    }
    lastIndexOf(value, from, name) {
      if (typeof from === "string") return this.lastIndexOf(value, undefined, from);
      return fromCodes(this).lastIndexOf(fromCodes(bytesOf(value, name)), from < 0 ? this.length + from : from);
    }
    includes(...sought) {
      return this.indexOf(...sought) >= 0;
    }
  }

  const add = (name, method) => {
    for (const spelling of new Set([name, name.replace("UInt", "Uint")])) {
      Object.defineProperty(Bytes.prototype, spelling, { value: method, writable: true });
    }
  };
  const view = (bytes, offset, size) => {
    within("offset", offset, 0, bytes.length - size);
    return new DataView(bytes.buffer, bytes.byteOffset + offset, size);
  };
  const addNumber = (name, type, size, isLittle) => {
    const bits = size * 8;
    const range = type.startsWith("Uint") ? [0, 2 ** bits - 1] : [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1];
    add(`read${name}`, function (offset = 0) {
      return view(this, offset, size)[`get${type}`](0, isLittle);
    });
    add(`write${name}`, function (value, offset = 0) {
      if (!type.startsWith("Float") && size < 8) within("value", value, ...range);
      view(this, offset, size)[`set${type}`](0, value, isLittle);
      return offset + size;
    });
  };
  const addAnySize = (name, isSigned, isLittle) => {
    const place = (at, size) => (isLittle ? at : size - 1 - at);
    add(`read${name}`, function (offset, size) {
      const data = view(this, offset, size);
      let value = 0;
      for (let at = 0; at < size; at++) value += data.getUint8(place(at, size)) * 256 ** at;
      return isSigned && value >= 256 ** size / 2 ? value - 256 ** size : value;
    });
    add(`write${name}`, function (value, offset, size) {
      const least = isSigned ? -(256 ** size) / 2 : 0;
      within("value", value, least, least + 256 ** size - 1);
      const data = view(this, offset, size);
      for (let at = 0; at < size; at++) data.setUint8(place(at, size), Math.floor(Math.trunc(value) / 256 ** at));
      return offset + size;
    });
  };

  addNumber("Int8", "Int8", 1);
  addNumber("UInt8", "Uint8", 1);
  for (const [order, isLittle] of [["LE", true], ["BE", false]]) {
    for (const [name, size] of Object.entries({ Int16: 2, UInt16: 2, Int32: 4, UInt32: 4, BigInt64: 8, BigUInt64: 8 })) {
      addNumber(name + order, name.replace("UInt", "Uint"), size, isLittle);
    }
    addNumber(`Float${order}`, "Float32", 4, isLittle);
    addNumber(`Double${order}`, "Float64", 8, isLittle);
    addAnySize(`Int${order}`, true, isLittle);
    addAnySize(`UInt${order}`, false, isLittle);
  }
  for (const size of [2, 4, 8]) {
    add(`swap${size * 8}`, function () {
      if (this.length % size) throw new RangeError(`Buffer size must be a multiple of ${size * 8} bits`);
      for (let at = 0; at < this.length; at += size) this.subarray(at, at + size).reverse();
      return this;
    });
  }

  // Old scripts write `new Buffer("text")` and `Buffer(8)`.
  const make = (_, [value, ...rest]) => (typeof value === "number" ? new Bytes(value) : Bytes.from(value, ...rest));
  globalThis.Buffer = new Proxy(Bytes, { construct: make, apply: (target, _, given) => make(target, given) });

  globalThis.TextEncoder = class {
    encode = (text = "") => ENCODINGS.utf8.write(text);
  };
  globalThis.TextDecoder = class {
    constructor(name) {
      const { read } = encoding(name);
      this.decode = (bytes) => read(Bytes.from(bytes)).replace(/^\ufeff/, "");
    }
  };
})();
