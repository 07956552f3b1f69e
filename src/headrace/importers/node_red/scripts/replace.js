function replace(value, sought, wanted) {
  if (sought == null) return value;
  if (value === sought || (typeof value === "string" && value === String(sought))) return wanted;
  if (typeof value !== "string") return value;
  const changed = value.replaceAll(sought instanceof RegExp ? new RegExp(sought, "g") : sought, wanted);
  return typeof wanted === "boolean" && changed === String(wanted) ? wanted : changed;
}
