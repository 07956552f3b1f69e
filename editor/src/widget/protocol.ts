// What the server sends, as docs/widget.md describes it.

export interface FileSummary {
  filename: string | null;
  mediaType: string;
  bytes: number;
}

export interface Citation {
  source: string;
  title?: string | null;
  page?: number | null;
}

export interface Message {
  /** Ids have one length, and sort by time. */
  id: string;
  sender: "customer" | "agent" | "staff";
  at: string;
  text: string;
  choices?: string[];
  citations?: Citation[];
  files?: FileSummary[];
}

export interface Page {
  messages: Message[];
  hasEarlier: boolean;
}

export type ChatEvent =
  | ({ type: "history" } & Page)
  | { type: "message"; message: Message }
  | { type: "token"; text: string }
  | { type: "reset" | "typing" };

/** Calls the channel as one customer. It throws unless the response is a success. */
export type Call = (path: string, init: RequestInit & { signal: AbortSignal }) => Promise<Response>;

export class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    readonly retryAfterSeconds = 0,
  ) {
    super(message);
  }

  /** The same request would be refused again. */
  get isFinal() {
    return [400, 413, 415].includes(this.status);
  }
}

export async function refusalOf(response: Response) {
  const body = await response.json().catch(() => ({}));
  const seconds = Number(response.headers.get("retry-after")) || 0;
  return new Refusal(response.status, body.code, body.error ?? response.statusText, seconds);
}

/** Tells the site's developer what a customer cannot act on. */
export function report(error: unknown) {
  if (error instanceof Refusal) console.warn(`Headrace chat: ${error.message}`);
}
