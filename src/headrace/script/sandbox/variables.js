// `context`, `flow` and `global`. A script reads drafts, and its changes are returned when the invocation
// ends.
"use strict";

const __variables = (() => {
  const { encode, restore } = __values;
  const { draft, diff, patched } = __patches;
  const { normalisePropertyExpression, getObjectProperty, setObjectProperty } = RED.util;
  const emptyScopes = () => ({ context: new Map(), flow: new Map(), global: new Map() });
  const copies = emptyScopes();
  let source, touched;

  /** A whole value stays JSON until it is first needed. */
  function valueOf(held) {
    if (held?.json) Object.assign(held, { value: restore(held.json)[0], json: null });
    return held?.value;
  }

  function update(scopes, scope, name, json) {
    const names = scopes[scope];
    if (json === "null") names.delete(name);
    else names.set(name, json[0] === "[" ? { json } : { value: patched(valueOf(names.get(name)), restore(json)) });
  }

  /** The invocation's draft of a variable. It is kept until the end, so that changes in place are noticed. */
  function slot(scope, name) {
    const id = `${scope}:${name}`;
    if (!touched.slots.has(id)) {
      const base = valueOf(source[scope].get(name));
      touched.slots.set(id, { scope, name, base, holder: { __proto__: null, [name]: draft(base) } });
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

  return {
    update: (...change) => update(copies, ...change),
    /** An invocation that is being replayed reads what it read the first time. */
    begin(replayed) {
      source = replayed ? emptyScopes() : copies;
      for (const change of replayed ?? []) update(source, ...change);
      touched = { slots: new Map(), listed: new Set() };
    },
    reads: () => ({
      reads: [...touched.slots.values()].map(({ scope, name }) => [scope, name]),
      listed: [...touched.listed],
    }),
    /** As JSON, each with its scope, name and patch. */
    writes() {
      const rows = [];
      for (const { scope, name, base, holder } of touched.slots.values()) {
        const patch = diff(base, holder[name]);
        if (patch) rows.push(`["${scope}",${encode(name)},${patch}]`);
      }
      return rows;
    },
  };
})();
