// `RED.util`, `util`, and the parts of the language that would need `Intl`.
"use strict";

(() => {
  const STEP = /^(?:\.?([^.[\]\s"']+)|\[(\d+)\]|\["([^"]*)"\]|\['([^']*)'\]|\[(msg[.[](?:[^[\]]|\[[^\]]*\])*)\])/;

  /** The keys in a path such as `payload.rows[0]["a b"]` or `prices[msg.topic]`. */
  function normalisePropertyExpression(path, msg, asText) {
    if (/^\w+$/.test(path)) return [String(path)];
    const keys = [];
    for (let rest = String(path); rest || !keys.length; ) {
      const step = STEP.exec(rest);
      if (!step) throw new Error(`Invalid property expression: ${path}`);
      const [whole, name, index, double, single, nested] = step;
      const key = nested ? getMessageProperty(msg, nested) : (name ?? double ?? single ?? Number(index));
      if (key === undefined) throw new Error(`Invalid property expression: ${nested} is undefined`);
      keys.push(keys.length && /^\d+$/.test(name) ? Number(name) : key);
      rest = rest.slice(whole.length);
    }
    return asText ? keys.map((key) => `[${JSON.stringify(key)}]`).join("") : keys;
  }

  const getObjectProperty = (object, path) =>
    normalisePropertyExpression(path, object).reduce((value, key) => value?.[key], object);

  /** Setting `undefined` deletes. Returns whether the path could be followed. */
  function setObjectProperty(object, path, value, createMissing = value !== undefined) {
    const keys = normalisePropertyExpression(path, object);
    const last = keys.at(-1);
    for (const [at, key] of keys.slice(0, -1).entries()) {
      const isMissing = !Object.hasOwn(object, key) || object[key] === undefined;
      if (createMissing && isMissing) object[key] = typeof keys[at + 1] === "number" ? [] : {};
      object = object[key];
      if (typeof object !== "object" || object === null) return false;
    }
    if (value !== undefined) object[last] = value;
    else if (Array.isArray(object) && typeof last === "number") object.splice(last, 1);
    else delete object[last];
    return true;
  }

  const inMessage = (path) => path.replace(/^msg\./, "");
  const getMessageProperty = (msg, path) => getObjectProperty(msg, inMessage(path));
  const clone = (value) => __values.restore(__values.preserve(value));

  function compareObjects(a, b) {
    if (a === b) return true;
    if (typeof a !== "object" || typeof b !== "object" || !a || !b) return false;
    const keys = Object.keys(a);
    return (
      Array.isArray(a) === Array.isArray(b) &&
      keys.length === Object.keys(b).length &&
      keys.every((key) => Object.hasOwn(b, key) && compareObjects(a[key], b[key]))
    );
  }

  const ensureString = (value) =>
    typeof value === "object" && !Buffer.isBuffer(value) ? JSON.stringify(value) : String(value);

  globalThis.structuredClone = clone;
  globalThis.RED = {
    util: {
      normalisePropertyExpression,
      getObjectProperty,
      setObjectProperty,
      getMessageProperty,
      setMessageProperty: (msg, path, ...rest) => setObjectProperty(msg, inMessage(path), ...rest),
      cloneMessage: clone,
      compareObjects,
      ensureString,
      ensureBuffer: (value) => (Buffer.isBuffer(value) ? value : Buffer.from(ensureString(value))),
      generateId: () => Buffer.from(Array.from({ length: 8 }, () => Math.random() * 256)).toString("hex"),
    },
  };

  const inspect = (value) => (value instanceof Error ? String(value) : ensureString(value));
  const FORMATS = { s: inspect, d: Number, i: parseInt, f: parseFloat, j: JSON.stringify, o: inspect, O: inspect };
  globalThis.util = {
    inspect,
    isDeepStrictEqual: compareObjects,
    format(first = "", ...rest) {
      const fill = (whole, kind) => (kind === "%" ? kind : rest.length ? FORMATS[kind](rest.shift()) : whole);
      const start = typeof first === "string" && rest.length ? first.replace(/%([sdifjoO%])/g, fill) : first;
      return [start, ...rest].map(inspect).join(" ");
    },
  };

  // QuickJS ignores a locale and its options, which would silently give wrong text.
  const inEnglish = (Type, name, write) => {
    Type.prototype[name] = function (locale, options) {
      if (options !== undefined || (locale !== undefined && !/^en(-US)?$/i.test(locale))) {
        throw new Error(`${name} needs Intl for a locale or options, and scripts have no Intl`);
      }
      return write(this);
    };
  };
  const pad = (number) => String(number).padStart(2, "0");
  const day = (date) => `${date.getMonth() + 1}/${date.getDate()}/${date.getFullYear()}`;
  const time = (date) =>
    `${date.getHours() % 12 || 12}:${pad(date.getMinutes())}:${pad(date.getSeconds())} ${date.getHours() < 12 ? "AM" : "PM"}`;
  inEnglish(Date, "toLocaleDateString", day);
  inEnglish(Date, "toLocaleTimeString", time);
  inEnglish(Date, "toLocaleString", (date) => `${day(date)}, ${time(date)}`);
  inEnglish(Number, "toLocaleString", (number) =>
    String(Number(number.toFixed(3))).replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ",")),
  );
})();
