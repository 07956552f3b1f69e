// Fields such as user[name] and tags[] become objects and lists.
function nest(fields) {
  const isList = Array.isArray;
  const isBox = (value) => typeof value === "object" && value !== null && !Buffer.isBuffer(value);
  const merge = (old, added) => {
    if (!isBox(old) || !isBox(added)) return old === undefined ? added : [].concat(old, added);
    const box = isList(old) && !isList(added) ? {...old} : old;
    for (const [key, value] of Object.entries(added)) {
      const held = Object.hasOwn(box, key) ? box[key] : undefined;
      if (isList(box) && held !== undefined && !(isBox(held) && isBox(value))) box.push(value);
      else box[key] = merge(held, value);
    }
    return box;
  };
  const wrap = (value, key) =>
    key === "" ? [].concat(value) : /^(0|[1-9]\d{0,2})$/.test(key) ? Object.assign([], {[key]: value}) : {[key]: value};
  const close = (value) => (isList(value) ? value.flatMap((each) => [close(each)])
    : isBox(value) ? Object.fromEntries(Object.entries(value).map(([key, each]) => [key, close(each)])) : value);
  const nested = {};
  for (const [name, value] of Object.entries(fields)) {
    const [, first = name, rest] = /^([^[]+)\[((?:[^[\]]*\]\[){0,31}[^[\]]*)\]$/.exec(name) ?? [];
    const keys = rest?.split("][") ?? [];
    if (![first, ...keys].includes("__proto__")) merge(nested, {[first]: keys.reduceRight(wrap, value)});
  }
  return close(nested);
}
