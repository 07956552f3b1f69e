import { expect, test } from "vitest";
import { fromJson, toJson } from "../api/json";
import { kindOf, read, resolve, withValue, write } from "./schema";

test("a long whole number keeps every digit from the API, through a form and back", () => {
  const json = '{"id":9007199254740993123,"share":0.1234567890123456}';
  expect(toJson(read(write(fromJson(json), "structure"), "structure"))).toBe(json);
  expect(toJson(read("9007199254740993123", "number"))).toBe("9007199254740993123");
});

test.each([
  "plain",
  "Error: it failed",
  "Note: a: b",
  "5",
  "007",
  "true",
  " ",
  '"quoted"',
  "- a\n- b",
  "{{a.b}} and {{c}}",
  '{"a": {{b}}}',
  "[urgent] call back",
  "<p>\n  Hi\n</p>",
  5,
  false,
  { a: "{{b}}", list: ["{memory.x}", "no", "12:30"], text: "one\n{{two}}\n" },
])("a free value comes back as it was: %j", (value) => {
  expect(toJson(read(write(value, "anything"), "anything"))).toBe(toJson(value));
});

test("a template needs no quotes in a structure", () => {
  expect(read("a: {{x.y}}\nb:\n  - {memory.z} too", "structure")).toEqual({
    a: "{{x.y}}",
    b: ["{memory.z} too"],
  });
  expect(read("{{input.headers}}", "structure")).toBe("{{input.headers}}");
  expect(() => read("a: 1\na: 2", "structure")).toThrow(/unique/);
});

test("a template is never saved as nested braces, and a key stays as it is typed", () => {
  expect(read("note: |\n  {{a}}\n\n  b: {{b}}\nto: <b>\ncc: {{c}}\n007: x", "structure")).toEqual({
    note: "{{a}}\n\nb: {{b}}\n",
    to: "<b>",
    cc: "{{c}}",
    "007": "x",
  });
  expect(() => read("to: [{{a}}]", "structure")).toThrow();
});

test("a field's control follows from its schema", () => {
  const root = { $defs: { Retry: { type: "object", properties: { attempts: { type: "integer" } } } } };
  const kind = (schema: object) => kindOf(resolve(schema, root), undefined);
  expect(kind({ anyOf: [{ $ref: "#/$defs/Retry" }, { type: "null" }] })).toBe("group");
  expect(kind({ anyOf: [{ type: "string", format: "prompt" }, { type: "null" }] })).toBe("template");
  expect(kind({ anyOf: [{ type: "boolean" }, { type: "string" }] })).toBe("anything");
  expect(kind({ type: "string", enum: ["a"] })).toBe("choice");
});

test("null removes a nested value", () => {
  expect(withValue({ a: { b: 1, c: 2 } }, ["a", "b"], null)).toEqual({ a: { c: 2 } });
});
