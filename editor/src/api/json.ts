/** JSON in which a whole number too long for a double is a bigint, so that no digit is lost. */

import { isInteger, parse, stringify } from "lossless-json";

export function fromJson<T = unknown>(text: string): T {
  return (/\d{16}/.test(text) ? parse(text, null, toNumber) : JSON.parse(text)) as T;
}

export function toJson(value: unknown, indent?: number): string {
  return stringify(value, undefined, indent) ?? "null";
}

export function toNumber(text: string): number | bigint {
  return isInteger(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);
}

export function toText(value: unknown, indent?: number): string {
  return typeof value === "string" ? value : toJson(value, indent);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
