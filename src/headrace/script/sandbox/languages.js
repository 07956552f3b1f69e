// JSONata, Mustache, YAML and JSON Schema. Python's libraries do the work.
"use strict";

(() => {
  const ask = async (...request) => {
    const refusal = new Error(); // Created now, so that its stack has the script's line.
    const [isRefused, value] = await __invocations.ask(request);
    if (isRefused) throw Object.assign(refusal, { message: value });
    return value;
  };

  globalThis.jsonata = (expression, input, names = {}) => {
    const variables = { flow: {}, global: {}, env: __invocations.env() };
    for (const [, kind, , name] of expression.matchAll(/\$(flow|global)Context\b(?:\(\s*(["'])([^"']*)\2\s*[,)])?/g)) {
      for (const each of name ? [name] : globalThis[kind].keys()) variables[kind][each] = globalThis[kind].get(each);
    }
    return ask("JSONata", expression, input, names, variables);
  };

  globalThis.mustache = (template, view, { json = false } = {}) => {
    const variables = { flow: {}, global: {}, env: __invocations.env() };
    for (const [, kind, name] of template.matchAll(/\{\{[{#^&\s]*(flow|global)\.([^\s.}]+)/g)) {
      variables[kind][name] = globalThis[kind].get(name);
    }
    return ask("Mustache", template, { ...variables, ...view }, json);
  };

  globalThis.parseYaml = (text) => ask("YAML", String(text));
  globalThis.schemaErrors = (schema, value) => ask("JSON Schema", schema, value);
})();
