export type Values = Record<string, unknown>;
export type Items<T> = { items: T[]; next?: string | null };
export type Attachable = "memory" | "model" | "tool";
export type Place = [number, number];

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

export interface NodeType {
  type: string;
  title: string;
  category: string;
  help: string;
  schema: Schema;
  /** The fields that many types share, each with the section of the form that it folds into. */
  sections: Record<string, string>;
  handles: Attachable[];
  attachesAs: Attachable | null;
  takesInput: boolean;
  isTrigger: boolean;
}

export interface FlowNode {
  name: string;
  type: string;
  settings: Values;
  ports: string[];
  jump: { flow: string; node: string } | null;
}

export interface FlowEdge {
  source: string;
  target: string;
  type: string;
  port: string;
  condition: unknown;
  prompt: unknown;
}

export interface Problem {
  file?: string;
  line: number;
  severity: "error" | "warning";
  message: string;
  node: string;
  edge?: number | null;
  field: string;
}

export interface Trigger {
  name: string;
  type: string;
  isChat: boolean;
  fields: string[][];
  idFields: string[][];
  webhook: string | null;
}

export interface Drawing {
  isReadable: boolean;
  settings: Values;
  nodes: FlowNode[];
  edges: FlowEdge[];
  layout: Record<string, Place>;
  triggers: Trigger[];
  problems: Problem[];
}

export interface FlowSummary {
  id: string;
  file: string;
  name: string;
  status: "draft" | "changed" | "deployed";
}

export interface Flow extends FlowSummary, Drawing {
  text: string;
  /** Set if the file changed on disk after the draft began. */
  diskText: string | null;
  suggestions: Record<string, string[]>;
  alsoChanged?: string[];
}

export type Edit =
  | { op: "set"; node?: string; edge?: number; values: Values }
  | { op: "add"; yaml: string; at?: Place }
  | { op: "remove"; nodes?: string[]; edges?: number[] }
  | { op: "move"; places: Record<string, Place> }
  | { op: "rename"; node: string; to: string }
  | { op: "connect"; source: string; target: string; port?: string; type?: string };

export interface Fault {
  code: string;
  message: string;
  node?: string;
}

export interface RunSummary {
  id: string;
  flow: string;
  trigger: string;
  sessionId: string;
  customer: string | null;
  status: string;
  version: string;
  startedAt: string;
  seconds: number;
  tokens: number;
  /** Without the calls whose price is not known, and null if that is all of them. */
  cost: number | null;
  unpricedCalls: number;
}

export interface Outcome {
  id: string;
  status: string;
  response: string | null;
  output: unknown;
  error: Fault | null;
  reply: { statusCode: number; body: string } | null;
}

export interface Step {
  key: string;
  kind: "step" | "also" | "route" | "branch";
  flow: string;
  node: string;
  port: string | null;
  input: unknown;
  output: unknown;
  startedAt: string;
  seconds: number;
  error?: Fault;
  to?: string;
  end?: string;
  note?: string;
  rejected?: string;
}

export interface Effect {
  key: string;
  step: string;
  node: string;
  kind: string;
  name: string;
  status: string;
  attempts: number;
  arguments: unknown;
  result?: unknown;
  error?: Fault | null;
  seconds?: number;
}

export interface Run extends RunSummary, Outcome {
  input: unknown;
  memory: Values;
  steps: Step[];
  effects: Effect[];
}

export type RunEvent =
  | { type: "accepted"; runId: string }
  | { type: "node"; node: string; flow: string }
  | { type: "token" | "message"; node: string; text: string }
  | { type: "reset"; node: string }
  | { type: "tool"; node: string; name: string }
  | { type: "done"; run: Outcome }
  | { type: "error"; error: string };

export interface Message {
  role: string;
  content: string;
  name?: string;
  attachments?: { url?: string; data?: string; mediaType?: string; filename?: string }[];
  toolCalls?: { name: string; arguments: unknown }[];
}

export interface Approval {
  id: string;
  runId: string;
  flow: string;
  node: string;
  status: string;
  summary: string;
  arguments: unknown;
  askedAt: string;
  expiresAt: string | null;
  note: string | null;
}

export interface Provider {
  name: string;
  kind: string;
  address: string | null;
  source: string | null;
}
