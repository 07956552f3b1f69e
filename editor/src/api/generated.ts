// Generated from the OpenAPI document. To update it, run: python scripts/api_types.py

export interface Routes {
  "GET /approvals": {
    params: {
      status?: "pending" | "approved" | "rejected" | "expired" | "withdrawn" | "all";
      cursor?: string | null;
      limit?: number;
    };
    reply: Page_Approval_;
  };
  "GET /approvals/{id}": {
    params: {
      id: string;
    };
    reply: Approval;
  };
  "POST /approvals/{id}": {
    params: {
      id: string;
    };
    body: Decision;
    reply: Approval;
  };
  "GET /brokers": {
    params: {};
    reply: Items_BrokerStatus_;
  };
  "GET /states": {
    params: {};
    reply: Items_StateCycleStatus_;
  };
  "GET /channels": {
    params: {};
    reply: Items_ChannelStatus_;
  };
  "GET /chats/{id}/messages": {
    params: {
      id: string;
      customer?: string | null;
      cursor?: string | null;
      limit?: number;
    };
    reply: Page_ChannelMessage_;
  };
  "GET /messages/{id}/files/{index}": {
    params: {
      id: string;
      index: number;
    };
  };
  "GET /outbox": {
    params: {
      state?: ("queued" | "failed" | "unknown" | "dismissed")[];
      cursor?: string | null;
      limit?: number;
    };
    reply: Page_ChannelMessage_;
  };
  "POST /outbox/{id}/resend": {
    params: {
      id: string;
    };
  };
  "POST /outbox/{id}/dismiss": {
    params: {
      id: string;
    };
  };
  "GET /customer-memory/{id}": {
    params: {
      id: string;
    };
    reply: Items_Fact_;
  };
  "PUT /customer-memory/{id}": {
    params: {
      id: string;
    };
    body: Correction;
    reply: Items_Fact_;
  };
  "DELETE /customer-memory/{id}": {
    params: {
      id: string;
      name: string;
    };
    reply: Items_Fact_;
  };
  "GET /customers": {
    params: {
      cursor?: string;
      limit?: number;
    };
    reply: Page_CustomerSummary_;
  };
  "GET /usage/customers": {
    params: {
      seconds?: number;
      limit?: number;
    };
    reply: Items_CustomerUsage_;
  };
  "GET /customers/{id}/export": {
    params: {
      id: string;
    };
    reply: CustomerExport;
  };
  "GET /customers/{id}": {
    params: {
      id: string;
    };
    reply: CustomerDetail;
  };
  "DELETE /customers/{id}": {
    params: {
      id: string;
    };
    reply: ErasureReport;
  };
  "GET /deploy": {
    params: {};
    reply: LiveDeployment;
  };
  "POST /deploy": {
    params: {};
    reply: DeployResult;
  };
  "GET /evals": {
    params: {};
    reply: Items_EvaluationSummary_;
  };
  "POST /evals/{id}/run": {
    params: {
      id: string;
    };
    body: EvaluationOptions | null;
    reply: EvaluationReport;
    event: EvaluationProgress | EvaluationDone | EvaluationError;
  };
  "GET /files/{id}": {
    params: {
      id: string;
    };
  };
  "DELETE /browser/profiles/{name}": {
    params: {
      name: string;
    };
  };
  "GET /node-types": {
    params: {};
    reply: NodeCatalog;
  };
  "GET /flows": {
    params: {};
    reply: Items_FlowSummary_;
  };
  "POST /flows": {
    params: {};
    body: NewFlow;
    reply: FlowDetail;
  };
  "GET /flows/{id}": {
    params: {
      id: string;
    };
    reply: FlowDetail;
  };
  "PATCH /flows/{id}": {
    params: {
      id: string;
    };
    body: FlowChange;
    reply: SavedFlow;
    conflict: EditConflict;
  };
  "DELETE /flows/{id}": {
    params: {
      id: string;
    };
    reply: DeletedFlow;
  };
  "POST /flows/{id}/runs": {
    params: {
      id: string;
    };
    body: NewRun;
    reply: RunOutcome;
    event: AcceptedEvent | NodeEvent | TextEvent | ResetEvent | ToolEvent | DoneEvent | FailureEvent;
  };
  "POST /flows/{id}/preview": {
    params: {
      id: string;
    };
    body: PreviewRequest;
    reply: TemplatePreview | Items_Completion_;
  };
  "GET /handovers": {
    params: {
      status?: "open" | "returned" | "expired" | "withdrawn" | "all";
      cursor?: string | null;
      limit?: number;
    };
    reply: Page_Handover_;
  };
  "GET /handovers/{id}": {
    params: {
      id: string;
    };
    reply: Handover;
  };
  "POST /handovers/{id}/messages": {
    params: {
      id: string;
    };
    body: StaffMessage;
    reply: Handover;
  };
  "POST /handovers/{id}/hand-back": {
    params: {
      id: string;
    };
    body: HandBack;
    reply: Handover;
  };
  "POST /import": {
    params: {};
    body: Upload;
    reply: ImportResult;
  };
  "GET /keys": {
    params: {};
    reply: Items_KeyInfo_;
  };
  "PUT /keys/{name}": {
    params: {
      /**
       * A provider, or the NAME of a ${secret.NAME}.
       */
      name: string;
    };
    body: NewKey;
    reply: StoredKey;
  };
  "DELETE /keys/{name}": {
    params: {
      /**
       * A provider, or the NAME of a ${secret.NAME}.
       */
      name: string;
    };
    reply: RemovedKey;
  };
  "POST /keys/{name}/validate": {
    params: {
      /**
       * A provider, or the NAME of a ${secret.NAME}.
       */
      name: string;
    };
    body: Candidate | null;
    reply: ValidatedKey;
  };
  "GET /providers/{name}/models": {
    params: {
      /**
       * A provider, or the NAME of a ${secret.NAME}.
       */
      name: string;
    };
    reply: ItemsStr_;
  };
  "GET /knowledge": {
    params: {};
    reply: Items_CollectionSummary_;
  };
  "GET /knowledge/{name}/documents": {
    params: {
      name: string;
      unreadable?: boolean;
      cursor?: string;
      limit?: number;
    };
    reply: Page_DocumentSummary_;
  };
  "POST /knowledge/{name}/documents": {
    params: {
      name: string;
    };
    body: NewDocument;
    reply: StoredDocument;
  };
  "DELETE /knowledge/{name}/documents": {
    params: {
      name: string;
      source: string;
      customer?: string;
    };
    reply: ItemsStr_;
  };
  "POST /knowledge/{name}/search": {
    params: {
      name: string;
    };
    body: Question;
    reply: Findings;
  };
  "POST /knowledge/{name}/sync": {
    params: {
      name: string;
      rebuild?: boolean;
    };
    reply: SyncReport;
  };
  "POST /mcp": {
    params: {};
  };
  "GET /usage": {
    params: {
      seconds?: number;
    };
    reply: Items_FlowUsage_;
  };
  "GET /overview": {
    params: {
      /**
       * The length of a period.
       */
      seconds?: number;
      count?: number;
      /**
       * Local time minus UTC, in seconds.
       */
      offset?: number;
      flow?: string | null;
    };
    reply: Items_Period_;
  };
  "GET /activity": {
    params: {
      flow?: string;
    };
    reply: FlowActivity;
  };
  "GET /release": {
    params: {
      flow?: string[] | null;
      around?: string | null;
    };
    reply: ReleasePlan;
  };
  "POST /release": {
    params: {};
    body: Release;
    reply: DeployResult;
  };
  "GET /flows/{id}/versions": {
    params: {
      id: string;
    };
    reply: Items_FlowVersion_;
  };
  "GET /versions/{version}/flows/{id}": {
    params: {
      version: string;
      id: string;
    };
    reply: FlowDiagram;
  };
  "GET /runs": {
    params: {
      status?:
        | (
            | "running"
            | "queued"
            | "confirmation"
            | "approval"
            | "handover"
            | "uncertain"
            | "completed"
            | "waiting"
            | "disqualified"
            | "failed"
            | "cancelled"
          )
        | null;
      flow?: string | null;
      session?: string | null;
      customer?: string | null;
      cursor?: string | null;
      limit?: number;
    };
    reply: Page_RunSummary_;
  };
  "POST /runs": {
    params: {
      /**
       * Answer only when the run is no longer running.
       */
      wait?: boolean;
    };
    body: NewRun;
    reply: RunOutcome;
    event: AcceptedEvent | NodeEvent | TextEvent | ResetEvent | ToolEvent | DoneEvent | FailureEvent;
  };
  "GET /runs/{id}": {
    params: {
      id: string;
      /**
       * Answer only when the run is no longer running.
       */
      wait?: boolean;
    };
    reply: RunTrace;
  };
  "GET /runs/{id}/prompt": {
    params: {
      id: string;
      effect: string;
    };
    reply: Prompt;
  };
  "POST /runs/{id}/cancel": {
    params: {
      id: string;
      /**
       * Answer only when the run is no longer running.
       */
      wait?: boolean;
    };
    reply: RunTrace;
  };
  "POST /runs/{id}/retry": {
    params: {
      id: string;
      /**
       * Answer only when the run is no longer running.
       */
      wait?: boolean;
    };
    reply: RunTrace;
  };
  "POST /runs/{id}/resolve": {
    params: {
      id: string;
      /**
       * Answer only when the run is no longer running.
       */
      wait?: boolean;
    };
    body: Resolution;
    reply: RunTrace;
  };
  "GET /runs/{id}/scenario": {
    params: {
      id: string;
    };
    reply: ScenarioText;
  };
  "POST /runs/{id}/scenario": {
    params: {
      id: string;
    };
    body: NewScenario | null;
    reply: SavedScenario;
  };
  "GET /sessions": {
    params: {
      flow?: string | null;
      kind?: ("session" | "history") | null;
      id?: string | null;
      customer?: string | null;
      cursor?: string | null;
      limit?: number;
    };
    reply: Page_ConversationSummary_;
  };
  "GET /sessions/{id}": {
    params: {
      id: string;
      flow?: string | null;
      kind?: ("session" | "history") | null;
      customer?: string | null;
    };
    reply: Items_Transcript_;
  };
  "DELETE /sessions/{id}": {
    params: {
      id: string;
      flow?: string | null;
      kind?: ("session" | "history") | null;
      customer?: string | null;
    };
    reply: Items_ConversationSummary_;
  };
  "GET /starters": {
    params: {};
    reply: Items_Starter_;
  };
  "POST /starters/{name}": {
    params: {
      name: string;
    };
    reply: InstalledStarter;
  };
  "GET /scoped-tokens": {
    params: {};
    reply: ScopedTokens;
  };
}
export interface Page_Approval_ {
  items: Approval[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface Approval {
  id: string;
  runId: string;
  flow: string;
  node: string;
  customer: string | null;
  status: "pending" | "approved" | "rejected" | "expired" | "withdrawn";
  askedAt: string;
  expiresAt: string | null;
  decidedAt: string | null;
  summary: string;
  arguments: unknown;
  by: string | null;
  note: string | null;
}
export interface Decision {
  approved: boolean;
  /**
   * Who decided, for the record.
   */
  by?: string | null;
  /**
   * Stored with the decision. If a model's tool call is rejected, the model is given this note.
   */
  note?: string | null;
}
export interface Items_BrokerStatus_ {
  items: BrokerStatus[];
}
export interface BrokerStatus {
  name: string;
  connected: boolean;
  healthy: boolean;
  error: string | null;
  url: string | null;
  /**
   * When the connection was made.
   */
  since: string | null;
  /**
   * The MQTT version in use.
   */
  version: string | null;
  subscriptions: string[];
  failedSubscriptions: string[];
  received: number;
  waiting: number;
  dropped: number;
  droppedByBroker: number;
  published: number;
}
export interface Items_StateCycleStatus_ {
  items: StateCycleStatus[];
}
export interface StateCycleStatus {
  node: string;
  topics: number;
  dropped: number;
  lastSnapshot: string | null;
  /**
   * The run of the cycle that is in progress.
   */
  runId: string | null;
}
export interface Items_ChannelStatus_ {
  items: ChannelStatus[];
}
export interface ChannelStatus {
  name: string;
  kind: string;
  /**
   * The chat page of a web channel. It is only a path if the server does not know its own address.
   */
  link: string | null;
  healthy: boolean;
  error: string | null;
  queued: number;
  failed: number;
  /**
   * How many messages were cut off while they were being sent, so that they may or may not have arrived.
   */
  unknown: number;
}
export interface Page_ChannelMessage_ {
  items: ChannelMessage[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface ChannelMessage {
  text: string;
  choices?: string[];
  citations?: Citation[];
  files?: FileSummary[];
  id: string;
  sender: "customer" | "agent" | "staff";
  at: string;
  channel: string;
  chat: string;
  /**
   * Who wrote it, or whom it is for. In a group, several customers have the same `chat`.
   */
  customer: string;
  runId: string | null;
  /**
   * Null if the customer wrote it. An `unknown` one may or may not have arrived.
   */
  state: ("sent" | "queued" | "failed" | "unknown" | "dismissed") | null;
  /**
   * Why it failed, or why it is unknown.
   */
  cause: string | null;
}
export interface Citation {
  source: string;
  title?: string | null;
  page?: number | null;
}
export interface FileSummary {
  filename: string | null;
  mediaType: string;
  bytes: number;
}
export interface Items_Fact_ {
  items: Fact[];
}
export interface Fact {
  name: string;
  value: string;
  /**
   * A model cannot change what staff have written.
   */
  author: "model" | "staff";
  /**
   * Which of the customer's runs see it: those that verify their id, those that only name it, or test runs.
   */
  trust: "verified" | "named" | "test";
  updatedAt: string;
}
export interface Correction {
  name: string;
  value: string;
  /**
   * By default, as the customer is usually known.
   */
  trust?: ("verified" | "named" | "test") | null;
}
export interface Page_CustomerSummary_ {
  items: CustomerSummary[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface CustomerSummary {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  id: string;
  runs: number;
  conversations: number;
  lastSeenAt: string | null;
}
export interface Items_CustomerUsage_ {
  items: CustomerUsage[];
}
export interface CustomerUsage {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  id: string;
  runs: number;
}
/**
 * Each further field is named after a table, and lists the customer's rows in it.
 */
export interface CustomerExport {
  id: string;
  runs: RunTrace[];
  conversations: Transcript[];
  [k: string]: unknown;
}
export interface RunTrace {
  id: string;
  flow: string;
  trigger: string;
  sessionId: string;
  customer: string | null;
  status:
    | "running"
    | "queued"
    | "confirmation"
    | "approval"
    | "handover"
    | "uncertain"
    | "completed"
    | "waiting"
    | "disqualified"
    | "failed"
    | "cancelled";
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  cachedTokens: number;
  saved: number;
  version: string;
  startedAt: string;
  seconds: number;
  runId: string;
  response: string | null;
  output: unknown;
  memory: {
    [k: string]: unknown;
  };
  error: RunError | null;
  reply: WebhookReply | null;
  input: unknown;
  /**
   * The names of the nodes that ran, in order.
   */
  path: string[];
  steps: TraceStep[];
  effects: TraceEffect[];
}
/**
 * Some errors add details, such as an HTTP status.
 */
export interface RunError {
  code: string;
  message: string;
  node?: string;
  [k: string]: unknown;
}
export interface WebhookReply {
  statusCode: number;
  body: string;
}
/**
 * A node may add fields of its own.
 */
export interface TraceStep {
  key: string;
  /**
   * `also` is a further output of a step, `route` is a choice among its edges, and `branch` starts a branch.
   */
  kind: "input" | "step" | "also" | "route" | "branch";
  flow: string;
  node: string;
  port: string | null;
  input: unknown;
  output: unknown;
  startedAt: string;
  seconds: number;
  error?: RunError;
  /**
   * The node that a `route` chose.
   */
  to?: string;
  /**
   * For a `route` among edges that have examples. `note` says why.
   */
  chosenBy?: "examples" | "model";
  /**
   * Why a `route` chose no node.
   */
  end?: string;
  note?: string;
  /**
   * For each attachment that the model got only a note about, the reason.
   */
  leftOutFiles?: string[];
  /**
   * Why a guard rejected the value.
   */
  rejected?: string;
  [k: string]: unknown;
}
/**
 * A model call, tool call, request or other action.
 */
export interface TraceEffect {
  key: string;
  /**
   * The key of its step.
   */
  step: string;
  node: string;
  kind: string;
  name: string;
  arguments: unknown;
  attempts: number;
  startedAt: string;
  status: "running" | "done" | "failed" | "uncertain" | "pending";
  seconds?: number;
  /**
   * A `Reply` if `kind` is `model`.
   */
  result?: Reply | unknown;
  error?: RunError | null;
  [k: string]: unknown;
}
export interface Reply {
  message: Message;
  model: string;
  usage: Usage;
  /**
   * `max_tokens` and `content_filter` appear only if the author set that limit or filter.
   *
   * Any other truncated reply is an error.
   */
  stop_reason: "end_turn" | "tool_use" | "max_tokens" | "content_filter";
  /**
   * In US dollars, if the model's price is known.
   */
  cost?: number;
  /**
   * The dollars that the prompt cache saved. Negative if the call wrote more to it than it read.
   */
  saved?: number;
  thinking?: string;
  /**
   * With a fallback list, each model up to the one that answered.
   */
  tried?: ModelTry[];
  /**
   * For each attachment that the model got only a note about, the reason.
   */
  leftOutFiles?: string[];
}
export interface Message {
  role: "user" | "assistant" | "tool" | "system";
  content: string;
  attachments?: Attachment[];
  toolCalls?: ToolCall[];
  toolCallId?: string;
  /**
   * In a tool's result, the name of the tool.
   */
  name?: string;
  isError?: boolean;
  /**
   * Data that is sent back only to the model that wrote this message, such as thought signatures.
   */
  native?: {
    [k: string]: unknown;
  };
}
/**
 * An image or document: either `url`, or `data` with its `mediaType`.
 */
export interface Attachment {
  url?: string;
  data?: string;
  mediaType?: string;
  filename?: string;
}
export interface ToolCall {
  id: string;
  name: string;
  /**
   * Text if the model wrote something that is not a whole JSON object. Such a call never runs.
   */
  arguments:
    | {
        [k: string]: unknown;
      }
    | string;
}
export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  /**
   * The part of `prompt_tokens` that the provider read from its cache.
   */
  cached_tokens?: number;
  /**
   * The part of `prompt_tokens` that the provider wrote to its cache.
   */
  cache_write_tokens?: number;
  /**
   * The provider gave no count, or no final one, so this one comes from the length of the text.
   */
  estimated?: boolean;
}
/**
 * What became of one model of a fallback list.
 */
export interface ModelTry {
  model: string;
  /**
   * It failed a short while ago, and was not asked.
   */
  resting?: boolean;
  seconds?: number;
  /**
   * The seconds that it had for its reply, or for each part of a streamed one.
   */
  deadline?: number;
  tokens?: number;
  cost?: number;
  error?: string;
}
export interface Transcript {
  id: string;
  flow: string;
  kind: "session" | "history";
  customer: string;
  waitingOn: string | null;
  updatedAt: string;
  memory: {
    [k: string]: unknown;
  };
  messages: Message[];
}
export interface CustomerDetail {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  id: string;
  runs: number;
  conversations: number;
  lastSeenAt: string | null;
  sessions: ConversationSummary[];
  latestRuns: RunSummary[];
}
export interface ConversationSummary {
  id: string;
  flow: string;
  kind: "session" | "history";
  customer: string;
  /**
   * The node that waits for the user's next message.
   */
  waitingOn: string | null;
  updatedAt: string;
}
export interface RunSummary {
  id: string;
  flow: string;
  trigger: string;
  sessionId: string;
  customer: string | null;
  status:
    | "running"
    | "queued"
    | "confirmation"
    | "approval"
    | "handover"
    | "uncertain"
    | "completed"
    | "waiting"
    | "disqualified"
    | "failed"
    | "cancelled";
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  cachedTokens: number;
  saved: number;
  version: string;
  startedAt: string;
  seconds: number;
}
export interface ErasureReport {
  id: string;
  runs: number;
  conversations: number;
  /**
   * How many of the runs were unfinished.
   */
  cancelled: number;
}
export interface LiveDeployment {
  ok: boolean;
  version: string;
  flows: string[];
  heldBack: string[];
  problems: Problem[];
  triggers: LiveTrigger[];
}
export interface Problem {
  file: string;
  line: number;
  message: string;
  severity?: "error" | "warning";
  node?: string;
  field?: string;
}
export interface LiveTrigger {
  id: string;
  type: string;
  isChat: boolean;
  /**
   * It takes any value as its input, so a chat can send it plain text.
   */
  isManual: boolean;
  /**
   * The fields of the body that sessions and histories take their ids from. A chat must fill them.
   */
  idFields: string[];
}
export interface DeployResult {
  ok: boolean;
  version: string;
  /**
   * The flows that are live.
   */
  flows: string[];
  /**
   * The files that failed their check.
   */
  heldBack: string[];
  problems: Problem[];
}
export interface Items_EvaluationSummary_ {
  items: EvaluationSummary[];
}
export interface EvaluationSummary {
  id: string;
  name: string;
  file: string;
  /**
   * Without those that come from stored conversations.
   */
  cases: number;
  usesConversations: boolean;
  repeat: number | null;
  /**
   * Null if the file is not valid.
   */
  threshold: number | null;
  problems: Problem[];
}
export interface EvaluationOptions {
  /**
   * Each takes the place of all the models that the flows name. By default the flows keep their own.
   */
  models?: string[];
  /**
   * `files`, which is the default, `drafts`, `deployed`, or a version's id.
   */
  versions?: string[];
  repeat?: number | null;
  concurrency?: number | null;
  judge?: string | null;
  /**
   * Only the cases whose names hold this text.
   */
  case?: string | null;
}
export interface EvaluationReport {
  id: string;
  name: string;
  file: string;
  threshold: number;
  repeat: number;
  /**
   * Whether every variant reaches the threshold.
   */
  passed: boolean;
  warnings: string[];
  variants: VariantReport[];
  overhead: Spending;
}
/**
 * One model on one version of the flows.
 */
export interface VariantReport {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  name: string;
  /**
   * Null if the flows kept their own models.
   */
  model: string | null;
  version: string;
  /**
   * Whether `passRate` reaches the threshold.
   */
  passed: boolean;
  /**
   * The share of trials that passed.
   */
  passRate: number;
  /**
   * The share of cases that passed in every trial.
   */
  alwaysPassRate: number;
  /**
   * Seconds from a message to the flow's answer.
   */
  median: number | null;
  p95: number | null;
  cases: CaseReport[];
}
export interface CaseReport {
  name: string;
  /**
   * Its file and line.
   */
  location: string;
  passes: number;
  trials: TrialReport[];
}
export interface TrialReport {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  passed: boolean;
  failures: string[];
  /**
   * What does not fail the trial but may explain it, such as a call that had no stub.
   */
  remarks: string[];
  /**
   * What the judge found, with its reasons.
   */
  verdicts: Verdict[];
  turns: TurnReport[];
}
export interface Verdict {
  criterion: string;
  met: boolean;
  reason: string;
}
export interface TurnReport {
  /**
   * `send`, or another step of a scenario, such as `approve`.
   */
  action: string;
  input: unknown;
  response: string;
  path: string[];
  calls: {
    [k: string]: unknown;
  }[];
  citations: {
    [k: string]: unknown;
  }[];
  seconds: number;
}
export interface Spending {
  tokens: number;
  /**
   * In US dollars, without the calls whose price is not known. Null if no price is known.
   */
  cost: number | null;
  unpricedCalls: number;
}
export interface EvaluationProgress {
  done: number;
  failed: number;
  total: number;
  type: "progress";
}
export interface EvaluationDone {
  type: "done";
  report: EvaluationReport;
}
export interface EvaluationError {
  type: "error";
  error: string;
  code: string;
}
export interface NodeCatalog {
  items: NodeType[];
  /**
   * The JSON Schema of a flow's own settings.
   */
  flow: {
    [k: string]: unknown;
  };
}
export interface NodeType {
  type: string;
  title: string;
  category: string;
  help: string;
  /**
   * The JSON Schema of its settings.
   */
  schema: {
    [k: string]: unknown;
  };
  /**
   * For each setting that many types share, the section of the form that shows it.
   */
  sections: {
    [k: string]: string;
  };
  /**
   * What can be attached to it.
   */
  handles: ("memory" | "model" | "tool" | "knowledge")[];
  attachesAs: ("memory" | "model" | "tool" | "knowledge") | null;
  alsoAttachesAs: ("memory" | "model" | "tool" | "knowledge") | null;
  takesInput: boolean;
  isTrigger: boolean;
  isInPalette: boolean;
  /**
   * Its nodes are listed by `GET /states`.
   */
  hasStateCycle: boolean;
}
export interface Items_FlowSummary_ {
  items: FlowSummary[];
}
export interface FlowSummary {
  id: string;
  file: string;
  name: string;
  status: "draft" | "changed" | "deployed";
}
export interface NewFlow {
  name: string;
  /**
   * By default, an empty flow of that name.
   */
  text?: string | null;
}
export interface FlowDetail {
  id: string;
  file: string;
  name: string;
  status: "draft" | "changed" | "deployed";
  isReadable: boolean;
  settings: {
    [k: string]: unknown;
  };
  nodes: FlowNode[];
  edges: FlowEdge[];
  layout: {
    /**
     * @minItems 2
     * @maxItems 2
     */
    [k: string]: [number, number];
  };
  triggers: FlowTrigger[];
  problems: FlowProblem[];
  text: string;
  /**
   * Set if the file changed on disk after the draft began.
   */
  diskText: string | null;
  /**
   * Values to suggest in forms, by the name of the setting.
   */
  suggestions: {
    [k: string]: string[];
  };
}
export interface FlowNode {
  name: string;
  type: string;
  /**
   * As written in the file.
   */
  settings: {
    [k: string]: unknown;
  };
  ports: string[];
  /**
   * Where the node jumps to, or which flow it calls.
   */
  jump: JumpTarget | null;
}
export interface JumpTarget {
  flow: string;
  node: string;
}
export interface FlowEdge {
  source: string;
  target: string;
  type: string;
  port: string;
  condition: unknown;
  prompt: unknown;
  examples: unknown;
}
export interface FlowTrigger {
  name: string;
  type: string;
  isChat: boolean;
  /**
   * The paths in the body that the flow reads, apart from `idFields`.
   */
  fields: string[][];
  /**
   * The paths that sessions and histories take their ids from.
   */
  idFields: string[][];
  /**
   * The path under /webhook/.
   */
  webhook: string | null;
}
export interface FlowProblem {
  line: number;
  severity: "error" | "warning";
  message: string;
  /**
   * Empty if the problem is not in a node.
   */
  node: string;
  /**
   * An index into `edges`.
   */
  edge: number | null;
  field: string;
}
export interface FlowChange {
  /**
   * The flow's text as the author last saw it.
   */
  seen: string;
  /**
   * A whole new text.
   */
  text?: string | null;
  edits?: (Set | Add | Remove | Move | Rename | Connect)[];
  /**
   * The old and new name of each node that `text` renames, as an undo may. Other flows are updated.
   */
  renamed?: [string, string][];
  /**
   * Keep the text that this replaces among the flow's versions, for this reason.
   */
  setAside?: string | null;
  /**
   * The text on disk, once the author has seen that it changed and has chosen what to keep.
   */
  settlesDisk?: string | null;
}
/**
 * Change fields of a node, of an edge, or else of the flow itself. null removes a field.
 */
export interface Set {
  op: "set";
  node?: string | null;
  edge?: number | null;
  values: {
    [k: string]: unknown;
  };
}
/**
 * Add the nodes and edges of a piece of YAML. A name that is taken gets a number.
 */
export interface Add {
  op: "add";
  yaml: string;
  /**
   * Where its top left corner goes.
   */
  at?: [number, number] | null;
}
/**
 * Remove nodes and edges. Removing a node also removes its edges.
 */
export interface Remove {
  op: "remove";
  nodes?: string[];
  edges?: number[];
}
export interface Move {
  op: "move";
  places: {
    /**
     * @minItems 2
     * @maxItems 2
     */
    [k: string]: [number, number];
  };
}
export interface Rename {
  op: "rename";
  node: string;
  to: string;
}
/**
 * Add an edge. If its output already has conditional edges, it gets their type and an empty condition.
 */
export interface Connect {
  op: "connect";
  source: string;
  target: string;
  port?: string;
  type?: "stepForward" | "memory" | "model" | "tool" | "knowledge";
}
export interface SavedFlow {
  id: string;
  file: string;
  name: string;
  status: "draft" | "changed" | "deployed";
  isReadable: boolean;
  settings: {
    [k: string]: unknown;
  };
  nodes: FlowNode[];
  edges: FlowEdge[];
  layout: {
    /**
     * @minItems 2
     * @maxItems 2
     */
    [k: string]: [number, number];
  };
  triggers: FlowTrigger[];
  problems: FlowProblem[];
  text: string;
  diskText: string | null;
  suggestions: {
    [k: string]: string[];
  };
  /**
   * The other flows whose references to a renamed node were updated.
   */
  alsoChanged: string[];
}
export interface EditConflict {
  error: string;
  code: string;
  /**
   * The text that this request would have saved.
   */
  mine: string;
  flow: FlowDetail;
}
export interface DeletedFlow {
  id: string;
}
export interface NewRun {
  /**
   * A trigger's name, or `file-stem/name`.
   */
  trigger: string;
  /**
   * For a webhook, the body.
   */
  input?: unknown;
  sessionId?: string | number | null;
  /**
   * The customer's id. It overrides the one that the trigger would derive.
   */
  customer?: string | number | null;
}
export interface RunOutcome {
  id: string;
  flow: string;
  trigger: string;
  sessionId: string;
  customer: string | null;
  status:
    | "running"
    | "queued"
    | "confirmation"
    | "approval"
    | "handover"
    | "uncertain"
    | "completed"
    | "waiting"
    | "disqualified"
    | "failed"
    | "cancelled";
  /**
   * The same as `id`.
   */
  runId: string;
  /**
   * What the flow said to the user.
   */
  response: string | null;
  /**
   * The output of the last step.
   */
  output: unknown;
  memory: {
    [k: string]: unknown;
  };
  error: RunError | null;
  reply: WebhookReply | null;
}
export interface AcceptedEvent {
  type: "accepted";
  runId: string;
  sessionId: string;
}
/**
 * A node has started.
 */
export interface NodeEvent {
  type: "node";
  node: string;
  flow: string;
}
/**
 * A `token` is part of a reply that is being written. A `message` is a whole reply.
 */
export interface TextEvent {
  type: "token" | "message";
  node: string;
  text: string;
}
/**
 * Discard the tokens since the last `message`.
 */
export interface ResetEvent {
  type: "reset";
  node: string;
}
export interface ToolEvent {
  type: "tool";
  node: string;
  name: string;
  arguments: unknown;
}
export interface DoneEvent {
  type: "done";
  run: RunOutcome;
}
export interface FailureEvent {
  error: string;
  code: string;
  type: "error";
}
export interface PreviewRequest {
  node: string;
  /**
   * Use the scope of the node's outgoing edges, which includes its output.
   */
  after?: boolean;
  runId?: string | null;
  template?: unknown;
  /**
   * The template is an edge's JavaScript.
   */
  isCondition?: boolean;
}
/**
 * Empty if the run has no value for a name that the template uses.
 */
export interface TemplatePreview {
  value?: string;
  error?: string;
}
export interface Items_Completion_ {
  items: Completion[];
}
export interface Completion {
  path: string;
  /**
   * The start of its value, if the run has one.
   */
  value: string | null;
}
export interface Page_Handover_ {
  items: Handover[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface Handover {
  id: string;
  runId: string;
  flow: string;
  node: string;
  /**
   * Null if the conversation came through no channel, as in a test run.
   */
  channel: string | null;
  /**
   * Also the id of the session.
   */
  chat: string;
  customer: string | null;
  /**
   * As the platform or the customer gave it, so it proves nothing.
   */
  customerName: string | null;
  status: "open" | "returned" | "expired" | "withdrawn";
  summary: string;
  /**
   * Who wrote the chat's latest message.
   */
  lastSender: ("customer" | "agent" | "staff") | null;
  askedAt: string;
  expiresAt: string | null;
  by: string | null;
  note: string | null;
}
export interface StaffMessage {
  /**
   * Markdown.
   */
  text: string;
  /**
   * Your own id for this message. Sending it again under the same id sends nothing more.
   */
  id?: string | null;
  /**
   * Who wrote it, for the record.
   */
  by?: string | null;
}
export interface HandBack {
  /**
   * For the model. It is not sent to the customer.
   */
  note?: string | null;
  by?: string | null;
}
export interface Upload {
  /**
   * The file's name.
   */
  name: string;
  /**
   * Its text: a Node-RED or MachinaOs export.
   */
  content: string;
}
export interface ImportResult {
  format: string;
  flows: ImportedFlow[];
  /**
   * The YAML that these flows need in headrace.yaml.
   */
  settings: string;
  report: ImportReport;
}
export interface ImportedFlow {
  id: string;
  file: string;
  text: string;
  disabled: boolean;
}
export interface ImportReport {
  nodes: number;
  /**
   * How many of the nodes can run here.
   */
  ready: number;
  share: number;
  items: ImportNote[];
  text: string;
}
export interface ImportNote {
  kind: "placeholder" | "difference" | "todo";
  flow: string;
  node: string;
  message: string;
}
export interface Items_KeyInfo_ {
  items: KeyInfo[];
}
export interface KeyInfo {
  name: string;
  /**
   * The kind of provider, or `secret`.
   */
  kind: string;
  address: string | null;
  /**
   * Null if there is no key.
   */
  source: ("store" | "environment" | "settings") | null;
}
export interface NewKey {
  value: string;
}
export interface StoredKey {
  name: string;
  address: string | null;
}
export interface RemovedKey {
  name: string;
}
export interface Candidate {
  /**
   * A key to try without storing it. By default, the one in use.
   */
  value?: string | null;
}
export interface ValidatedKey {
  name: string;
  models: string[];
}
export interface ItemsStr_ {
  items: string[];
}
export interface Items_CollectionSummary_ {
  items: CollectionSummary[];
}
export interface CollectionSummary {
  name: string;
  embeddings: string;
  sources: string[];
  documents: number;
  passages: number;
  unreadable: number;
  /**
   * Null unless it is being indexed.
   */
  progress: Progress | null;
  problems: string[];
}
/**
 * In documents. The total grows while a site is crawled.
 */
export interface Progress {
  done: number;
  total: number;
  /**
   * Passages so far, which also shows progress within a long document.
   */
  embedded: number;
}
export interface Page_DocumentSummary_ {
  items: DocumentSummary[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface DocumentSummary {
  id: number;
  /**
   * Its folder or site, or `added` if it was uploaded or added by a flow.
   */
  origin: string;
  source: string;
  customer: string | null;
  title: string;
  passages: number;
  error: string | null;
}
export interface NewDocument {
  /**
   * The file's name, which also tells its format. It replaces an earlier upload of that name.
   */
  source: string;
  data: string;
  /**
   * The only customer who can find it.
   */
  customer?: string | null;
  metadata?: {
    [k: string]: unknown;
  };
}
export interface StoredDocument {
  source: string;
  passages: number;
}
export interface Question {
  query: string;
  limit?: number;
  filter?: {
    [k: string]: unknown;
  };
  /**
   * Search this customer's documents too.
   */
  customer?: string | null;
}
export interface Findings {
  passages: ExplainedPassage[];
  /**
   * If there are fewer passages than were asked for: the next best, which were not relevant enough.
   */
  rejected: ExplainedPassage[];
}
export interface ExplainedPassage {
  text: string;
  source: string;
  title: string;
  page: number | null;
  score: number;
  /**
   * The share of the question's words that it has. Rare ones count for more.
   */
  words: number;
  /**
   * How close its meaning is, from 0 for an unrelated text to 1.
   */
  meaning: number;
  /**
   * The question's words that it has.
   */
  matched: string[];
}
export interface SyncReport {
  added: number;
  changed: number;
  removed: number;
  unchanged: number;
  /**
   * How many passages the model was asked to embed.
   */
  embedded: number;
  unreadable: Unreadable[];
  /**
   * Why a folder or site could not be read in full. What was not read stays as it was.
   */
  problems: string[];
}
export interface Unreadable {
  source: string;
  error: string;
}
export interface Items_FlowUsage_ {
  items: FlowUsage[];
}
export interface FlowUsage {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  cachedTokens: number;
  saved: number;
  flow: string;
  runs: number;
}
export interface Items_Period_ {
  items: Period[];
}
export interface Period {
  tokens: number;
  cost: number | null;
  unpricedCalls: number;
  cachedTokens: number;
  saved: number;
  start: string;
  runs: number;
  failed: number;
  /**
   * Latency in seconds. Null if no run completed.
   */
  median: number | null;
  p95: number | null;
}
export interface FlowActivity {
  run: LatestRun | null;
  /**
   * The version that is live.
   */
  version: string;
}
export interface LatestRun {
  id: string;
  /**
   * Changes whenever any run of the flow makes progress.
   */
  commits: number;
  visited: string[];
  running: string[];
  /**
   * The node at which it failed.
   */
  failed: string | null;
}
export interface ReleasePlan {
  items: ChangedFlow[];
  /**
   * The ids of the flows that `problems` is about.
   */
  chosen: string[];
  problems: Problem[];
}
export interface ChangedFlow {
  id: string;
  file: string;
  name: string;
  /**
   * The text that is live. Null for a new flow.
   */
  live: string | null;
  text: string;
  revision: string;
}
export interface Release {
  /**
   * The `revision` of each flow to deploy, by its id.
   */
  flows: {
    [k: string]: string;
  };
}
export interface Items_FlowVersion_ {
  items: FlowVersion[];
}
/**
 * A deploy has a `number`. A text that was set aside has a `reason`.
 */
export interface FlowVersion {
  id: string;
  at: string;
  text: string;
  number?: number;
  reason?: string;
  isLive?: boolean;
}
export interface FlowDiagram {
  /**
   * False if the file is not a YAML mapping.
   */
  isReadable: boolean;
  settings: {
    [k: string]: unknown;
  };
  nodes: FlowNode[];
  edges: FlowEdge[];
  layout: {
    /**
     * @minItems 2
     * @maxItems 2
     */
    [k: string]: [number, number];
  };
  triggers: FlowTrigger[];
  problems: FlowProblem[];
}
export interface Page_RunSummary_ {
  items: RunSummary[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface Prompt {
  model: string;
  instructions: string;
  /**
   * The part of the system prompt that changes from call to call.
   */
  context: string;
  tools: string[];
  messages: Message[];
}
export interface Resolution {
  happened: boolean;
  /**
   * What the effect returned, if it happened.
   */
  result?: unknown;
  /**
   * The effect's key, if several are uncertain.
   */
  effect?: string | null;
}
export interface ScenarioText {
  yaml: string;
}
export interface NewScenario {
  /**
   * The file's stem. Defaults to `run-` and the id.
   */
  name?: string | null;
}
export interface SavedScenario {
  yaml: string;
  file: string;
}
export interface Page_ConversationSummary_ {
  items: ConversationSummary[];
  /**
   * The `cursor` of the next page. Null on the last page.
   */
  next: string | null;
}
export interface Items_Transcript_ {
  items: Transcript[];
}
export interface Items_ConversationSummary_ {
  items: ConversationSummary[];
}
export interface Items_Starter_ {
  items: Starter[];
}
export interface Starter {
  id: string;
  name: string;
  description: string | null;
  /**
   * The node types that it uses.
   */
  types: string[];
}
export interface InstalledStarter {
  /**
   * The ids of the new drafts, with the main one first.
   */
  flows: string[];
  /**
   * The other files that were copied.
   */
  files: string[];
}
export interface ScopedTokens {
  mcp: string;
  metrics: string;
}
