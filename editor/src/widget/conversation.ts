import type { Drafts } from "./drafts";
import { follow } from "./follow";
import { type Draft, Outgoing } from "./outgoing";
import type { Call, ChatEvent, Message, Page } from "./protocol";

/** A sign of typing that is not renewed in this time is over, because its run has ended or waits. */
const TYPING_SECONDS = 7;
const DRAFT_SECONDS = 30;

let conversations = 0;

/** All that is known of one customer's chat. It is thrown away when the customer changes. */
export class Conversation {
  readonly key = conversations++;
  readonly outgoing: Outgoing;
  messages: Message[] = [];
  hasEarlier = false;
  isOffline = false;
  isTyping = false;
  /** The answer that is being written. */
  draft = "";
  /** After connecting, tokens may begin in the middle of an answer. They are shown from the next message on. */
  private isInStep = false;
  private progressTimer?: number;
  private following?: AbortController;
  private readonly life = new AbortController();
  private readonly call: Call;

  constructor(
    call: Call,
    readonly drafts: Drafts,
    public isLoaded: boolean,
    private readonly onChange: () => void,
  ) {
    this.call = (path, init) => (this.life.signal.aborted ? Promise.reject() : call(path, init));
    this.outgoing = new Outgoing(this.call, this.life.signal, drafts, (stored) => {
      if (stored) this.insert([stored]);
      onChange();
    });
    // They go out once the history has come. A visitor with no secret gets none, and is asked instead.
    this.outgoing.restore(isLoaded ? "failed" : "sending");
  }

  /** The message whose buttons can be pressed. Any message from the customer closes an offer. */
  get offer() {
    if (this.outgoing.messages.some((each) => each.state !== "refused")) return undefined;
    const latest = this.messages.findLast((each) => each.choices || each.sender === "customer");
    return latest?.choices && latest;
  }

  send(draft: Draft) {
    this.outgoing.add(draft);
  }

  connect() {
    this.disconnect();
    this.following = new AbortController();
    const onFailure = (failures: number) => {
      this.isOffline = failures > 1;
      this.onChange();
    };
    void follow(this.call, this.following.signal, (event) => this.take(event), onFailure);
  }

  disconnect() {
    this.following?.abort();
  }

  end() {
    this.disconnect();
    this.life.abort();
  }

  async loadEarlier() {
    const before = this.messages[0]?.id;
    const page: Page = await (
      await this.call(`messages?before=${before}`, { signal: this.life.signal })
    ).json();
    if (before !== this.messages[0]?.id) return;
    this.insert(page.messages);
    this.hasEarlier = page.hasEarlier;
    this.onChange();
  }

  async file(message: Message, index: number) {
    return (await this.call(`messages/${message.id}/files/${index}`, { signal: this.life.signal })).blob();
  }

  private take(event: ChatEvent) {
    if (event.type === "history") this.takeHistory(event);
    else if (event.type === "message") {
      const isNew = this.recognise([event.message]);
      this.insert([event.message]);
      this.isInStep = true;
      if (isNew && event.message.sender !== "customer") this.showProgress("", false);
    } else if (event.type === "token") this.showProgress(this.isInStep ? this.draft + event.text : "", true);
    else this.showProgress(event.type === "reset" ? "" : this.draft, true);
    this.onChange();
  }

  private takeHistory(page: Page) {
    const oldest = page.messages[0]?.id ?? "";
    this.recognise(page.messages);
    // Older messages are kept only if nothing is missing between them and this page.
    if (!(page.hasEarlier && this.messages.some((each) => each.id === oldest))) {
      this.messages = [];
      this.hasEarlier = page.hasEarlier;
    }
    this.insert(page.messages);
    this.isInStep = page.messages.at(-1)?.sender !== "customer";
    this.isLoaded = true;
    this.isOffline = false;
    this.showProgress("", false);
    this.outgoing.retry();
  }

  /** Returns whether any of them is new. */
  private recognise(messages: Message[]) {
    const known = new Set(this.messages.map((each) => each.id));
    const fresh = messages.filter((each) => !known.has(each.id));
    for (const each of fresh) if (each.sender === "customer") this.outgoing.recognise(each);
    return fresh.length > 0;
  }

  private insert(messages: Message[]) {
    const byId = new Map([...this.messages, ...messages].map((each) => [each.id, each]));
    this.messages = [...byId.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  private showProgress(draft: string, isTyping: boolean) {
    Object.assign(this, { draft, isTyping });
    clearTimeout(this.progressTimer);
    const expire = () => {
      this.showProgress("", false);
      this.onChange();
    };
    if (isTyping)
      this.progressTimer = window.setTimeout(expire, (draft ? DRAFT_SECONDS : TYPING_SECONDS) * 1000);
  }
}
