// `context`, `flow` and `global`. A script reads copies, and what it changes is handed back when its turn ends.
"use strict";

const __variables = (() => {
  const { preserve, restore } = __values;
  const { normalisePropertyExpression, getObjectProperty, setObjectProperty } = RED.util;
  const copies = { context: new Map(), flow: new Map(), global: new Map() };
  let source, touched;

  /** The turn's own view of a variable. It lasts for the turn, so that changes in place are noticed. */
  function slot(scope, name) {
    const id = `${scope}:${name}`;
    if (!touched.slots.has(id)) {
      const json = source[scope].get(name);
      touched.slots.set(id, { scope, name, json, holder: { __proto__: null, [name]: restore(json) } });
    }
    return touched.slots.get(id);
  }

  function store(scope) {
    const holderOf = (path) => slot(scope, normalisePropertyExpression(path)[0]).holder;
    const callbackIn = (rest) => rest.find((given) => typeof given === "function");
    const read = (path) => getObjectProperty(holderOf(path), path);
    const write = (path, value) => setObjectProperty(holderOf(path), path, value);
    const methods = {
      get(path, ...rest) {
        const values = [path].flat().map(read);
        const callback = callbackIn(rest);
        return callback ? void callback(undefined, ...values) : Array.isArray(path) ? values : values[0];
      },
      set(path, value, ...rest) {
        if (Array.isArray(path)) path.forEach((each, at) => write(each, [value].flat()[at] ?? null));
        else write(path, value);
        callbackIn(rest)?.();
      },
      keys(...rest) {
        touched.listed.add(scope);
        const names = new Set(source[scope].keys());
        for (const each of touched.slots.values()) {
          if (each.scope === scope) names[each.holder[each.name] === undefined ? "delete" : "add"](each.name);
        }
        const callback = callbackIn(rest);
        return callback ? void callback(undefined, [...names]) : [...names];
      },
    };
    // Old scripts write `context.count` and `context.global.count`.
    return new Proxy(methods, {
      get: (_, name) => (typeof name === "symbol" || name in methods ? methods[name] : slot(scope, name).holder[name]),
      set: (_, name, value) => Reflect.set(slot(scope, name).holder, name, value),
    });
  }

  for (const scope of Object.keys(copies)) globalThis[scope] = store(scope);
  Object.defineProperties(context, { flow: { value: flow }, global: { value: global } });

  const update = (maps, rows) => {
    for (const [scope, name, json] of rows) json === null ? maps[scope].delete(name) : maps[scope].set(name, json);
    return maps;
  };

  return {
    /** A turn that is being replayed reads what it read the first time. */
    begin(changes, replayed) {
      update(copies, changes);
      source = replayed ? update({ context: new Map(), flow: new Map(), global: new Map() }, replayed) : copies;
      touched = { slots: new Map(), listed: new Set() };
    },
    reads() {
      const rows = [...touched.slots.values()].map(({ scope, name, json }) => [scope, name, json ?? null]);
      for (const scope of touched.listed) {
        for (const name of source[scope].keys()) if (!touched.slots.has(`${scope}:${name}`)) rows.push([scope, name, "0"]);
      }
      return rows;
    },
    writes() {
      const rows = [];
      for (const { scope, name, json, holder } of touched.slots.values()) {
        const now = preserve(holder[name]);
        if (now !== json) rows.push([scope, name, now ?? null]);
      }
      return rows;
    },
  };
})();
