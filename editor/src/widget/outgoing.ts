import type { Drafts } from "./drafts";
import { type Call, type Message, Refusal, report } from "./protocol";
import { backoff, sleep, withWatchdog } from "./time";

const TRIES = 3;
const LONGEST_PAUSE_SECONDS = 10;
const PATIENCE_SECONDS = 20;
const SLOWEST_BYTES_PER_SECOND = 8192;

export interface Draft {
  text: string;
  files: File[];
  choice?: { message: string; index: number };
}

export interface Unsent extends Draft {
  /** The server stores one message for an id, so any try may be repeated. */
  id: string;
  state: "sending" | "failed" | "refused";
  isTooLarge?: boolean;
  /** It has arrived in the stream, although its own request has not been answered yet. */
  isShown?: boolean;
}

/** Posts the customer's messages one at a time, in the order in which they were written. */
export class Outgoing {
  messages: Unsent[] = [];
  private isPosting = false;

  constructor(
    private readonly call: Call,
    private readonly signal: AbortSignal,
    private readonly drafts: Drafts,
    private readonly onChange: (stored?: Message) => void,
  ) {}

  /** Take up what an earlier page left. It is posted on the next `retry`. */
  restore(state: "sending" | "failed") {
    this.messages = this.drafts.messages.map((each) => ({ ...each, files: [], state }));
  }

  /** Files are too large to keep for the next page. */
  get hasFiles() {
    return this.messages.some((each) => each.files.length && each.state !== "refused");
  }

  add(draft: Draft) {
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.messages.push({ ...draft, id, state: "sending" });
    if (!draft.files.length) this.drafts.add({ id, text: draft.text, choice: draft.choice });
    this.retry();
  }

  retry() {
    this.change("failed", "sending");
    if (!this.isPosting) void this.postAll();
  }

  remove(message: Unsent, stored?: Message) {
    this.messages = this.messages.filter((each) => each !== message);
    this.drafts.remove(message.id);
    this.onChange(stored);
  }

  /** Keeps a message from being shown twice while the response to it is late or lost. */
  recognise(stored: Message) {
    const first = this.messages.find((each) => each.state !== "refused");
    if (first?.text === stored.text && first.files.length === (stored.files?.length ?? 0))
      first.isShown = true;
  }

  private change(from: Unsent["state"], to: Unsent["state"]) {
    for (const each of this.messages) if (each.state === from) each.state = to;
    this.onChange();
  }

  private async postAll() {
    const next = () => this.messages.find((each) => each.state === "sending");
    this.isPosting = true;
    for (let message = next(); message && !this.signal.aborted; message = next()) {
      try {
        this.remove(message, await this.postPatiently(message));
      } catch (error) {
        report(error);
        // What looked like it may have been the same words from another tab.
        message.isShown = false;
        if (error instanceof Refusal && error.isFinal) {
          Object.assign(message, { state: "refused", isTooLarge: error.status === 413 });
          this.onChange();
        } else this.change("sending", "failed");
      }
    }
    this.isPosting = false;
  }

  private async postPatiently(message: Unsent) {
    for (let tries = 1; ; tries++) {
      try {
        return await this.post(message);
      } catch (error) {
        const refusal = error instanceof Refusal ? error : undefined;
        const pause = refusal?.retryAfterSeconds || backoff(tries - 1);
        if (tries === TRIES || refusal?.isFinal || pause > LONGEST_PAUSE_SECONDS) throw error;
        await sleep(pause, this.signal);
      }
    }
  }

  private post({ id, text, files, choice }: Unsent): Promise<Message | undefined> {
    const form = new FormData();
    form.set("id", id);
    form.set("text", text);
    for (const file of files) form.append("files", file);
    const body = files.length ? form : json({ id, text, choice });
    const seconds = PATIENCE_SECONDS + totalBytes(files) / SLOWEST_BYTES_PER_SECOND;
    return withWatchdog(seconds, this.signal, async (signal) => {
      const response = await this.call("messages", { method: "POST", body, signal });
      return (await response.json()).message ?? undefined;
    });
  }
}

export const totalBytes = (files: File[]) => files.reduce((sum, file) => sum + file.size, 0);

const json = (value: object) => new Blob([JSON.stringify(value)], { type: "application/json" });
