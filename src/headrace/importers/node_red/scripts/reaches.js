// Whether the object that should hold this property is there. If it is not, a rule that reads it is skipped.
function reaches(path) {
  try {
    return RED.util.normalisePropertyExpression(path, msg).slice(0, -1).reduce((at, key) => at[key], msg) != null;
  } catch {
    return false;
  }
}
