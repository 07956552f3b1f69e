// Copy-on-write drafts, so that the cost of changing a value depends only on the parts that are touched. The
// value itself never changes: the script gets a draft, and the result is a patch. patches.py describes the
// format.
"use strict";

const __patches = (() => {
  const { encode, preserve, restore } = __values;
  const FEW = 32;
  const wide = new WeakSet(); // Counting an object's keys means listing them, so the answer is cached.
  const drafts = new WeakMap();
  const { isArray } = Array;
  const { getPrototypeOf, hasOwn, keys, prototype: PLAIN } = Object;

  function put(object, key, value) {
    if (key !== "__proto__") object[key] = value;
    else Object.defineProperty(object, key, { value, writable: true, enumerable: true, configurable: true });
  }

  /** A copy to change. A long list or a wide object is copied lazily, entry by entry. */
  function draft(base) {
    if (typeof base !== "object" || base === null) return base;
    if (isArray(base)) {
      const isLong = base.length > (typeof base[0] === "object" ? FEW : FEW * FEW);
      return isLong ? new LazyCopy(base, []).proxy() : base.map(draft);
    }
    if (getPrototypeOf(base) !== PLAIN) return restore(preserve(base));
    if (!wide.has(base)) {
      const names = keys(base);
      if (names.length <= FEW) {
        const copy = { ...base };
        for (let at = 0; at < names.length; at++) {
          if (typeof base[names[at]] === "object") copy[names[at]] = draft(base[names[at]]);
        }
        return copy;
      }
      wide.add(base);
    }
    return new LazyCopy(base, {}).proxy();
  }

  /** The traps of a Proxy. None may let a script reach an object of `base`. */
  class LazyCopy {
    /** The entries that have been handed out, until `own` is filled. */
    opened = new Map();

    constructor(base, own) {
      this.entries = this.base = base;
      this.own = own;
    }
    proxy() {
      const proxy = new Proxy(this.own, this);
      drafts.set(proxy, this);
      return proxy;
    }
    filled() {
      const { base, own, opened } = this;
      if (!opened) return own;
      if (isArray(base)) for (let at = 0; at < base.length; at++) own[at] = base[at];
      else Object.setPrototypeOf(Object.assign(Object.setPrototypeOf(own, null), base), PLAIN);
      for (const [key, value] of opened) own[key] = value;
      this.opened = null;
      return (this.entries = own);
    }
    isOfBase(key, value) {
      return typeof value === "object" && value !== null && value === this.base[key] && hasOwn(this.base, key);
    }
    open(key) {
      if (!this.opened) return (this.own[key] = draft(this.base[key]));
      if (!this.opened.has(key)) this.opened.set(key, draft(this.base[key]));
      return this.opened.get(key);
    }
    /** Copies all that is left, after which reading needs no trap. */
    complete() {
      if (!this.get) return;
      const own = this.filled();
      for (const key of keys(own)) if (this.isOfBase(key, own[key])) own[key] = draft(own[key]);
      this.get = this.has = this.getOwnPropertyDescriptor = undefined;
    }

    get(_, key, proxy) {
      const value = Reflect.get(this.entries, key, proxy);
      return typeof value === "object" && this.isOfBase(key, value) ? this.open(key) : value;
    }
    getOwnPropertyDescriptor(_, key) {
      const found = Reflect.getOwnPropertyDescriptor(this.entries, key);
      return this.isOfBase(key, found?.value) ? { ...found, value: this.open(key) } : found;
    }
    has(_, key) {
      return key in this.entries;
    }
    set(_, key, value) {
      return Reflect.set(this.filled(), key, value);
    }
    deleteProperty(_, key) {
      return Reflect.deleteProperty(this.filled(), key);
    }
  }
  // For these operations, looking up the trap completes the copy and returns undefined, so they act on the
  // copy itself. A real `ownKeys` trap would be slow, because QuickJS checks its result in quadratic time.
  for (const trap of ["ownKeys", "defineProperty", "preventExtensions"]) {
    Object.defineProperty(LazyCopy.prototype, trap, { get: LazyCopy.prototype.complete });
  }

  /** The JSON of the patch that turns `base` into `value`, or undefined if they are alike. */
  function diff(base, value) {
    if (base === value) return;
    if (typeof base !== "object" || typeof value !== "object" || !base || !value) return whole(value);
    const lazy = drafts.get(value);
    let entries;
    if (lazy?.opened && lazy.base === base) entries = changedAmong(base, lazy.opened);
    else {
      if (lazy) value = lazy.filled();
      if (isArray(base)) entries = isArray(value) && changedItems(base, value);
      else if (getPrototypeOf(base) !== PLAIN) entries = preserve(base) === preserve(value) && [];
      else entries = getPrototypeOf(value) === PLAIN && changedFields(base, value);
    }
    return !entries ? whole(value) : entries.length ? `{${entries}}` : undefined;
  }

  function whole(value) {
    const json = preserve(value);
    return json === undefined ? "null" : `[${json}]`;
  }

  const entry = (key, patch) => `${typeof key === "number" ? `"${key}"` : encode(key)}:${patch}`;
  /** With more changed entries than this, it is cheaper to replace the whole. */
  const maxChanges = (size) => FEW + size / 8;

  function changedAmong(base, opened) {
    const entries = [];
    opened.forEach((value, key) => {
      const patch = diff(base[key], value);
      if (patch) entries.push(entry(key, patch));
    });
    return entries;
  }

  function changedItems(base, now) {
    const entries = [], { length } = now;
    for (let at = 0; at < length; at++) {
      const patch = now[at] !== base[at] && diff(base[at], now[at] ?? null);
      if (patch && entries.push(entry(at, patch)) > maxChanges(length)) return null;
    }
    if (length !== base.length) entries.push(`"length":[${length}]`);
    return entries;
  }

  /** A patch appends new keys, so it cannot reorder them. JavaScript itself sorts keys that are integers. */
  function changedFields(base, now) {
    const entries = [], earlier = keys(base), names = keys(now);
    for (let at = 0, next = 0; at < names.length || next < earlier.length; ) {
      const isKept = earlier[next] === names[at];
      const isNew = !isKept && (next === earlier.length || hasOwn(now, earlier[next]));
      const name = isNew ? names[at] : earlier[next];
      if (isNew && next < earlier.length && (hasOwn(base, name) || String(name >>> 0) !== name)) return null;
      const was = isNew ? undefined : base[earlier[next++]];
      const value = isKept || isNew ? now[names[at++]] : undefined;
      const patch = was !== value && diff(was, value);
      if (patch && entries.push(entry(name, patch)) > maxChanges(names.length)) return null;
    }
    return entries;
  }

  function patched(base, patch) {
    if (patch === null || isArray(patch)) return patch?.[0];
    const copy = isArray(base) ? base.slice() : { ...base };
    if (wide.has(base)) wide.add(copy);
    for (const [key, inner] of Object.entries(patch)) {
      if (inner === null) delete copy[key];
      else put(copy, key, patched(base[key], inner));
    }
    return copy;
  }

  return { draft, diff, patched };
})();
