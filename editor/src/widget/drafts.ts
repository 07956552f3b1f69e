import type { Draft } from "./outgoing";
import { Stored } from "./storage";

/** After that, a customer no longer expects a message to go out. */
const KEPT_HOURS = 24;

interface KeptMessage extends Omit<Draft, "files"> {
  id: string;
  writtenAt: number;
}

const unsent = new Stored("unsent");
/** Each tab has its own field. */
const typed = new Stored("typed", "sessionStorage");

/** What one customer has written and the server has not stored. The browser keeps it for their next page. */
export class Drafts {
  /** Whatever another customer left is removed. */
  constructor(private readonly owner: string) {
    for (const stored of [unsent, typed]) if (this.read(stored) === undefined) stored.set(null);
  }

  static clear() {
    for (const stored of [unsent, typed]) stored.set(null);
  }

  get text() {
    return this.read<string>(typed) ?? "";
  }

  set text(text: string) {
    this.write(typed, text);
  }

  get messages() {
    const earliest = Date.now() - KEPT_HOURS * 3_600_000;
    return (this.read<KeptMessage[]>(unsent) ?? []).filter((each) => each.writtenAt > earliest);
  }

  add(message: Omit<KeptMessage, "writtenAt">) {
    this.write(unsent, [...this.messages, { ...message, writtenAt: Date.now() }]);
  }

  remove(id: string) {
    const { messages } = this;
    const rest = messages.filter((each) => each.id !== id);
    if (rest.length < messages.length) this.write(unsent, rest);
  }

  private read<T>(stored: Stored): T | undefined {
    const { owner, value } = JSON.parse(stored.get() ?? "{}");
    return owner === this.owner ? value : undefined;
  }

  private write(stored: Stored, value: string | KeptMessage[]) {
    stored.set(value.length ? JSON.stringify({ owner: this.owner, value }) : null);
  }
}
