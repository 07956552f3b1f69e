/** Chooses a control for each field of a JSON Schema, and turns its text into a value and back. */

import { parse, stringify } from "yaml";
import { toNumber, toText } from "../api/json";
import type { Schema } from "../api/types";

export type Kind =
  | "switch"
  | "switch-or-text"
  | "choice"
  | "group"
  | "list"
  | "model"
  | "number"
  | "text"
  | "template"
  | "javascript"
  | "anything"
  | "structure";

/** The schema with `$ref` resolved, and without its `null` alternative. */
export function resolve(schema: Schema, root: Schema): Schema {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...resolve(root.$defs?.[$ref.split("/").at(-1) ?? ""] ?? {}, root), ...own };
  const sides = anyOf?.filter((side) => side.type !== "null").map((side) => resolve(side, root)) ?? [];
  if (sides.length === 1) return { ...sides[0], ...own };
  if (sides.length === 2 && sides[0]?.type === "boolean" && sides[1]?.format === "template") {
    return { format: "switch-or-text", ...own };
  }
  // A choice that may also be something else is text, with the choices as suggestions.
  const examples = sides.find((side) => side.enum)?.enum;
  return examples ? { type: "string", examples, ...own } : own;
}

export function kindOf({ type, format, ...schema }: Schema, value: unknown): Kind {
  if (format === "javascript" || format === "model" || format === "switch-or-text") return format;
  if (format === "duration-text") return "number";
  // One template may also give the whole list.
  if (format === "template" && schema.items) return typeof value === "string" ? "template" : "list";
  if (format === "template" || format === "prompt") {
    return type === "string" ? "template" : type ? "structure" : "anything";
  }
  if (schema.enum) return "choice";
  if (schema.properties) return "group";
  if (type === "boolean") return "switch";
  if (type === "integer" || type === "number") return "number";
  if (type === "array" && schema.items?.type === "string") return "list";
  if (type === "object" || type === "array") return "structure";
  return type === "string" && typeof (value ?? "") !== "object" ? "text" : "anything";
}

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const QUOTED = /^"(\\.|[^"\\])*"$/;
/** One key with its colon, a dash, or an opening bracket that starts no template. */
const STRUCTURE = /^\s*([\w"'-][\w"'. -]*:(\s|$)|- |\[|\{(?!\{|memory\.|system\.|state\.))/;
/** A block of text, to be left alone, or else `key: {{path}}`, which YAML would read as nested braces. */
const BARE_TEMPLATE =
  /^( *)(?:- )*(?:.*: +)?[|>][\d+-]*(?:\n(?:\1 .*|$))*$|^( *(?:- )*(?:[^\s:#][^:\n]*: +)?)((?:\{\{|\{(?:memory|system)\.).*)$/gm;

export const toYaml = (value: unknown) => stringify(value, { lineWidth: 0, aliasDuplicateObjects: false });

export function write(value: unknown, kind: Kind): string {
  if (value == null) return "";
  if (kind === "model" && Array.isArray(value)) return value.map(toText).join("\n");
  const isYaml = kind === "structure" || kind === "anything";
  if (isYaml && typeof value === "object") return toYaml(value).trimEnd();
  const isMisread = kind === "anything" && typeof value === "string" && !readsAsItself(value);
  return isMisread ? JSON.stringify(value) : toText(value);
}

function readsAsItself(text: string) {
  try {
    return read(text, "anything") === text;
  } catch {
    return false;
  }
}

/** null stands for a field that is left out. Throws if a structure is not valid YAML. */
export function read(text: string, kind: Kind): unknown {
  if (!(kind === "text" || kind === "anything" ? text : text.trim())) return null;
  if ((kind === "number" || kind === "anything") && NUMBER.test(text.trim())) return toNumber(text.trim());
  if (kind === "anything" && /^(true|false)$/.test(text)) return text === "true";
  if (kind === "model") {
    const names = text.split("\n").filter((name) => name.trim());
    return names.length > 1 ? names : names[0];
  }
  if (kind !== "anything" && kind !== "structure") return text;
  if (kind === "anything" && !STRUCTURE.test(text) && !QUOTED.test(text)) return text;
  // JSON with templates in it is kept as typed, since the engine fills that as a structure.
  if (/^\s*[[{]/.test(text) && /\{\{|\{(memory|system)\./.test(text)) return text;
  const quoted = text.replace(BARE_TEMPLATE, (block, _, key, rest) =>
    rest ? key + JSON.stringify(rest) : block,
  );
  try {
    return parse(quoted, { intAsBigInt: true, stringKeys: true, logLevel: "error", prettyErrors: false });
  } catch (error) {
    if (kind === "anything" && /^\s*[[{]/.test(text)) return text;
    throw error;
  }
}

/** A copy with one value changed, or with null, removed. */
export function withValue(whole: unknown, [key, ...rest]: string[], value: unknown): unknown {
  if (key === undefined) return value;
  const fields = { ...(typeof whole === "object" ? (whole as Record<string, unknown>) : {}) };
  fields[key] = withValue(fields[key], rest, value);
  if (fields[key] === null) delete fields[key];
  return fields;
}
