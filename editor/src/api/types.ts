/** The API's types. They are generated from its OpenAPI document, and this file names some of their parts. */

import type { FlowChange, FlowDiagram, Routes } from "./generated";

export type * from "./generated";

export type Values = Record<string, unknown>;
export type Point = FlowDiagram["layout"][string];
export type Edit = NonNullable<FlowChange["edits"]>[number];
export type RunEvent = Routes["POST /runs"]["event"];

/** The keywords of JSON Schema that the forms read. */
export interface Schema {
  type?: string | string[];
  format?: string;
  provider?: string;
  description?: string;
  default?: unknown;
  enum?: unknown[];
  examples?: unknown[];
  multiline?: boolean;
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  anyOf?: Schema[];
  $ref?: string;
  $defs?: Record<string, Schema>;
}
